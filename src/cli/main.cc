#include "cli/run.h"
#include "store/local/local_store.h"

int main(int argc, char** argv) {
  return shardkeep::cli::Run({argv + (argc > 0 ? 1 : 0), argv + argc}, shardkeep::OpenLocal);
}
