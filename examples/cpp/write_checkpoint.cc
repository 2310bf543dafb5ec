// Writes a checkpoint that JAX loads, and then verifies it, lists it and reads from it.

#include <shardkeep/checkpoint.h>

#include <iostream>
#include <numeric>
#include <vector>

namespace {

void Write(const std::string& path) {
  std::vector<float> kernel(8 * 16);
  std::iota(kernel.begin(), kernel.end(), 0.0F);
  const std::vector<uint16_t> bias(16, 0x3f80);  // The bits of 1 in bfloat16.

  shardkeep::CheckpointWriter writer;
  writer.AddArray({"params", "kernel"}, "float32", {8, 16}, std::as_bytes(std::span(kernel)));
  writer.AddArray({"params", "bias"}, "bfloat16", {16}, std::as_bytes(std::span(bias)));
  writer.AddInteger({"step"}, 1200);
  writer.AddFloat({"learning_rate"}, 3e-4);
  writer.AddBool({"warmed_up"}, true);
  writer.AddString({"model"}, "tiny");
  writer.Save(path, {.metadata = R"({"written_by": "C++"})"});
}

void Read(const std::string& path) {
  const shardkeep::CheckpointReader reader(path);
  for (const shardkeep::LeafInfo& leaf : reader.leaves()) {
    for (const std::string& key : leaf.keys) std::cout << '/' << key;
    std::cout << ": " << leaf.dtype << '\n';
  }

  std::vector<float> bias(reader.Find({"params", "bias"}).shape.at(0));
  reader.ReadArray({"params", "bias"}, "float32", std::as_writable_bytes(std::span(bias)));
  std::cout << "the bias of " << reader.ReadString({"model"}) << " sums to "
            << std::reduce(bias.begin(), bias.end()) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: write_checkpoint NEW_FOLDER\n";
    return 2;
  }
  try {
    Write(argv[1]);
    const shardkeep::VerifyResult result = shardkeep::VerifyCheckpoint(argv[1]);
    for (const std::string& problem : result.problems) std::cerr << problem << '\n';
    if (!result.loads) return 1;
    Read(argv[1]);
  } catch (const shardkeep::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
