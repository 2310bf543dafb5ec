#include "formats/orbax/msgpack_tree.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "base/budget.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "formats/orbax/msgpack_reader.h"
#include "tree/cost.h"

namespace shardkeep::orbax {
namespace {

using Type = Token::Type;

// The codes of the msgpack extension types that Flax and Orbax write.
constexpr int64_t kArrayExtension = 1;
constexpr int64_t kComplexExtension = 2;
constexpr int64_t kScalarExtension = 3;
constexpr int64_t kTupleExtension = 4;

constexpr std::string_view kSplitArrayKey = "__msgpack_chunked_array__";
// Orbax's two spellings, and Flax's for an array that it stored in a folder beside the file.
constexpr std::array<std::string_view, 3> kPlaceholders = {"PLACEHOLDER://", "AGGREGATED://",
                                                           "//GDAPlaceholder:"};
constexpr uint64_t kMaxStringBytes = kGiB;
// Arrays are presented in chunks of about this size, so that they are read in parallel and in part.
constexpr uint64_t kChunkBytes = kMiB;

// A run of an array's bytes.
struct Piece {
  uint64_t file_offset = 0;
  uint64_t size = 0;
  uint64_t array_offset = 0;
};

struct RawArray {
  DType dtype = DType::kUint8;
  Dims shape;
  std::vector<Piece> pieces;
};

class TreeReader {
 public:
  TreeReader(FileReader& file, uint64_t size, uint32_t file_number, MsgpackTree& tree)
      : file_(file), size_(size), file_number_(file_number), in_(file, size), tree_(tree) {}

  void Read() {
    try {
      Value();
      if (in_.remaining() > 0) {
        Fail(ErrorCode::kCorrupt, "{} stray bytes follow its end", in_.remaining());
      }
    } catch (const Error& error) {
      // What comes before damage is kept, but a tree beyond the limit is refused whole.
      if (error.code() != ErrorCode::kCorrupt) throw;
      Budget::Check();
      tree_.problem = error.what();
      if (in_leaf_ && path_.size() <= kMaxTreeDepth) tree_.interrupted = path_;
    }
  }

  std::string TakeMemory() { return std::move(memory_); }

 private:
  void Add(Leaf leaf, Source source = Source::kKnown) {
    CheckInterrupt();
    AdmitLeaf(path_, tree_.slots.empty() ? path_ : tree_.slots.back().leaf.path);
    leaf.path = path_;
    tree_.slots.push_back({std::move(leaf), source});
    in_leaf_ = false;
  }

  std::string Text(uint64_t size) {
    if (size > kMaxStringBytes) {
      Fail(ErrorCode::kCorrupt, "a string is longer than the limit of {} bytes", kMaxStringBytes);
    }
    const std::string_view text = in_.Take(size);
    if (!IsUtf8(text)) Fail(ErrorCode::kCorrupt, "a string in it is not UTF-8");
    return std::string(text);
  }

  std::string NextText() { return Text(in_.Next(Type::kString).size); }

  void Child(Key key) {
    path_.push_back(std::move(key));
    if (path_.size() > kMaxTreeDepth) AdmitLeaf(path_);
    Value();
    path_.pop_back();
  }

  void Value() {
    in_leaf_ = true;
    const Token token = in_.Next();
    switch (token.type) {
      case Type::kNil:
        return Add({.kind = LeafKind::kNone});
      case Type::kBool:
        return Scalar(DType::kBool, static_cast<uint8_t>(token.integer));
      case Type::kInteger:
        return Scalar(DType::kInt64, token.integer);
      case Type::kLargeInteger:
        return Add({.kind = LeafKind::kInteger,
                    .text = fmt::format("{:#x}", static_cast<uint64_t>(token.integer))});
      case Type::kFloat:
        return Scalar(DType::kFloat64, token.real);
      case Type::kString:
        return String(Text(token.size));
      case Type::kBinary:
        return AddArray({DType::kUint8, {static_cast<int64_t>(token.size)}, {Pass(token.size)}},
                        ArrayForm::kBytes);
      case Type::kExtension:
        return Extension(token);
      case Type::kArray:
        return Sequence(ContainerKind::kList, token.size);
      case Type::kMap:
        return Map(token.size);
    }
  }

  void String(std::string text) {
    if (std::ranges::any_of(kPlaceholders, [&](auto start) { return text.starts_with(start); })) {
      return Add({.kind = LeafKind::kArray}, Source::kEither);
    }
    Add({.kind = LeafKind::kString, .text = std::move(text)});
  }

  template <typename T>
  void Scalar(DType dtype, const T& value) {
    const ChunkRef chunk{
        .file = file_number_ + 1, .offset = memory_.size(), .length = sizeof value};
    memory_ += AsText(std::as_bytes(std::span(&value, 1)));
    Add({.kind = LeafKind::kArray,
         .array = {.zarr = {.dtype = dtype}, .form = ArrayForm::kPythonScalar, .chunks = {chunk}}});
  }

  void Sequence(ContainerKind kind, uint64_t count) {
    if (count == 0) return Add({.kind = LeafKind::kEmpty, .empty = {kind}});
    for (uint64_t i = 0; i < count; ++i) Child(Key(std::to_string(i), KeyType::kIndex, {kind}));
  }

  void Map(uint64_t count) {
    if (count == 0) return Add({.kind = LeafKind::kEmpty});
    in_leaf_ = false;
    for (uint64_t i = 0; i < count; ++i) {
      const Token token = in_.Next();
      if (token.type == Type::kInteger) {
        Child(Key(std::to_string(token.integer), KeyType::kInteger));
        continue;
      }
      if (token.type != Type::kString) {
        Fail(ErrorCode::kCorrupt, "a key near byte {} is not a string", in_.position());
      }
      std::string key = Text(token.size);
      if (i == 0 && count == 3 && key == kSplitArrayKey) return SplitArray();
      Child(Key(std::move(key)));
    }
  }

  void Extension(const Token& token) {
    const uint64_t end = in_.position() + token.size;
    if (token.integer == kArrayExtension || token.integer == kScalarExtension) {
      return AddArray(PackedArray(token), token.integer == kArrayExtension
                                              ? ArrayForm::kNumpy
                                              : ArrayForm::kNumpyScalar);
    }
    if (token.integer == kComplexExtension) {
      ExpectSize(in_.Next(Type::kArray).size, 2);
      const std::array parts = {in_.Next(Type::kFloat).real, in_.Next(Type::kFloat).real};
      Scalar(DType::kComplex128, parts);
    } else if (token.integer == kTupleExtension) {
      Sequence(ContainerKind::kTuple, in_.Next(Type::kArray).size);
    } else {
      Fail(ErrorCode::kCorrupt, "it holds an extension of the unknown kind {}", token.integer);
    }
    ExpectSize(in_.position(), end);
  }

  void ExpectSize(uint64_t found, uint64_t due) const {
    if (found != due) Fail(ErrorCode::kCorrupt, "sizes near byte {} do not agree", in_.position());
  }

  Piece Pass(uint64_t size) {
    in_.Skip(size);
    return {in_.position() - size, size};
  }

  uint64_t Rank(Type container) {
    const uint64_t rank = in_.Next(container).size;
    if (rank > kMaxRank) Fail(ErrorCode::kCorrupt, "an array has more than {} axes", kMaxRank);
    return rank;
  }

  RawArray PackedArray(const Token& extension) {
    const uint64_t end = in_.position() + extension.size;
    ExpectSize(in_.Next(Type::kArray).size, 3);
    RawArray array{.shape = Dims(Rank(Type::kArray))};
    for (int64_t& extent : array.shape) extent = in_.Next(Type::kInteger).integer;
    const std::string name = NextText();
    const std::optional<DType> dtype = DTypeNamed(name);
    if (!dtype) Fail(ErrorCode::kCorrupt, "an array has the unknown type {}", Printable(name));
    array.dtype = *dtype;
    array.pieces = {Pass(in_.Next(Type::kBinary).size)};
    ExpectSize(in_.position(), end);
    return array;
  }

  // The rest of a map that holds a flag, a shape and flat pieces, the last two keyed "0", "1", ...
  void SplitArray() {
    in_leaf_ = true;
    in_.Next(Type::kBool);
    RawArray array;
    const auto expect_key = [&](std::string_view key) {
      if (NextText() != key) Fail(ErrorCode::kCorrupt, "a split array lacks its part {}", key);
    };
    expect_key("shape");
    for (uint64_t axis = 0, rank = Rank(Type::kMap); axis < rank; ++axis) {
      expect_key(std::to_string(axis));
      array.shape.push_back(in_.Next(Type::kInteger).integer);
    }
    expect_key("chunks");
    uint64_t bytes = 0;
    for (uint64_t i = 0, count = in_.Next(Type::kMap).size; i < count; ++i) {
      expect_key(std::to_string(i));
      const RawArray part = PackedArray(in_.Next(Type::kExtension));
      if (i > 0 && part.dtype != array.dtype) {
        Fail(ErrorCode::kCorrupt, "the parts of a split array differ in type");
      }
      array.dtype = part.dtype;
      array.pieces.push_back({part.pieces[0].file_offset, part.pieces[0].size, bytes});
      bytes += part.pieces[0].size;
    }
    AddArray(array, ArrayForm::kNumpy);
  }

  void AddArray(const RawArray& raw, ArrayForm form) {
    const size_t item_size = ItemSize(raw.dtype);
    CheckShape(raw.shape, item_size);
    Array array{.zarr = {.dtype = raw.dtype, .shape = raw.shape}, .form = form};
    if (form == ArrayForm::kNumpyScalar) ExpectSize(raw.shape.size(), 0);
    ExpectSize(raw.pieces.empty() ? 0 : raw.pieces.back().array_offset + raw.pieces.back().size,
               array.zarr.bytes());
    array.zarr.chunk_shape = SlabShape(raw.shape, static_cast<int64_t>(kChunkBytes / item_size));
    const Grid grid = array.zarr.grid();
    Budget::Spend(kChunkCost * grid.size());
    uint64_t offset = 0;
    for (int64_t index = 0; index < grid.size(); ++index) {
      const uint64_t used = Volume(grid.ClippedCell(index).shape) * item_size;
      array.chunks.push_back(Chunk(raw.pieces, offset, used, array.zarr.chunk_bytes()));
      array.chunks.back().index = index;
      offset += used;
    }
    Add({.kind = LeafKind::kArray, .array = std::move(array)});
  }

  // A chunk of `length` bytes that starts with `used` bytes of the array, from `offset`. The rest
  // overhangs the array, so whatever follows in the file will do. Only a chunk that spans two
  // pieces, or would pass the end of the file, has to be put together in memory.
  ChunkRef Chunk(const std::vector<Piece>& pieces, uint64_t offset, uint64_t used,
                 uint64_t length) {
    auto piece = std::ranges::upper_bound(pieces, offset, {}, &Piece::array_offset) - 1;
    uint64_t skipped = offset - piece->array_offset;
    if (skipped + used <= piece->size && piece->file_offset + skipped + length <= size_) {
      return {.file = file_number_, .offset = piece->file_offset + skipped, .length = length};
    }
    const ChunkRef chunk{.file = file_number_ + 1, .offset = memory_.size(), .length = length};
    Budget::Spend(length);
    memory_.resize(memory_.size() + length);
    for (MutableBytes rest = AsMutableBytes(memory_).subspan(chunk.offset, used); !rest.empty();) {
      const uint64_t size = std::min(rest.size(), piece->size - skipped);
      file_.ReadInto(piece->file_offset + skipped, rest.first(size));
      rest = rest.subspan(size);
      skipped = 0;
      ++piece;
    }
    return chunk;
  }

  FileReader& file_;
  const uint64_t size_;
  const uint32_t file_number_;  // The file in memory has the next number.
  MsgpackReader in_;
  MsgpackTree& tree_;
  Path path_;
  bool in_leaf_ = false;
  std::string memory_;
};

}  // namespace

MsgpackTree ReadMsgpackTree(const Location& directory, const std::string& path, uint64_t size,
                            std::vector<DataFile>& files) {
  const auto file = directory.store->OpenReader((directory / path).path);
  MsgpackTree tree;
  TreeReader reader(*file, size, static_cast<uint32_t>(files.size()), tree);
  reader.Read();
  auto memory = std::make_shared<const std::string>(reader.TakeMemory());
  files.push_back({path, size});
  files.push_back({path, memory->size(), memory});
  return tree;
}

}  // namespace shardkeep::orbax
