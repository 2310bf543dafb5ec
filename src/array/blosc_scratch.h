#pragma once

namespace shardkeep {

// Call on the same thread just before Blosc compresses or decompresses.
//
// Each such call takes megabytes of scratch space from `posix_memalign`. Before release 2.38, glibc
// cuts slivers off both ends and parks them in the thread's cache, so the freed space is too short
// for the next call, and each thread comes to hold about ten of them. With that cache full, the
// slivers rejoin their neighbours.
void LetBloscReuseScratch();

}  // namespace shardkeep
