// Lists the Zarr keys of a tree's arrays, with the place of each chunk. OrbaxTreeIndex passes them
// to ocdbt::EncodeStore.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "ocdbt/writer.h"
#include "tree/contents.h"

namespace shardkeep {

// A prefix is empty or ends with a slash.
using ArraysByPrefix = std::map<std::string, const Array*>;

// The keys under which TensorStore finds the metadata and the chunks of these arrays.
// The arguments must outlive the result.
ocdbt::Batches OcdbtKeys(const ArraysByPrefix& arrays, const std::vector<DataFile>& files);

}  // namespace shardkeep
