// The Store for S3 and Google Cloud Storage. The Python bindings call BucketStore with a client for
// the service when a user gives an s3:// or gs:// URL.

#pragma once

#include <memory>
#include <string>

#include "store/bucket/bucket.h"
#include "store/bucket/object_client.h"
#include "store/store.h"

namespace shardkeep {

// The bucket at `url`, such as "s3://name", as a Store. Bucket::Explain tells its errors apart.
std::shared_ptr<Store> BucketStore(std::shared_ptr<ObjectClient> client, std::string url,
                                   const RetryPolicy& policy = {});

}  // namespace shardkeep
