#include <nanobind/nanobind.h>

#include "base/random.h"
#include "store/store_suite.h"

namespace shardkeep {
namespace {

Location* bucket = nullptr;

Location InBucket(const TempDir& /*unused*/) { return *bucket / RandomHex(8); }

INSTANTIATE_TEST_SUITE_P(, AnyStore, testing::Values(StoreKind{"bucket", InBucket}), KindName);

// Returns the exit status, and how many tests passed. Only once in a process.
nanobind::tuple RunSuite(Location& location) {
  bucket = &location;
  int status = 0;
  {
    const nanobind::gil_scoped_release release;
    testing::InitGoogleTest();
    status = RUN_ALL_TESTS();
  }
  return nanobind::make_tuple(status, testing::UnitTest::GetInstance()->successful_test_count());
}

}  // namespace
}  // namespace shardkeep

NB_MODULE(_store_suite, module) {  // NOLINT(performance-unnecessary-value-param)
  module.def("run", shardkeep::RunSuite);
}
