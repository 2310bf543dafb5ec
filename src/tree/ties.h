// Tied leaves are one array under several names, as an embedding and an output layer often are.
// A save writes the first of them, and the record lists its chunks for the others too. So the
// format has no field for a tie, and every reader, Orbax included, gets each leaf's values.
//
// A save calls OriginalsOf to know what to write, and ShareTiedChunks once the places are known.
// Whoever decodes a record calls FindTies.

#pragma once

#include <cstddef>
#include <vector>

#include "tree/contents.h"

namespace shardkeep {

// How many leaves may share one stored array. It bounds how often a reader of every leaf can be
// made to read the same bytes. A save stores the array again for any further ones.
inline constexpr size_t kMaxTiedLeaves = 64;

// For each leaf, the index of the one that is stored for it, which is its own or an earlier one.
// Each item of a step is whole by itself, so it shares nothing with another. Nor do per-process
// values, or what a program for Orbax saves, whose layout may give each leaf files of its own.
std::vector<size_t> OriginalsOf(const Contents& contents);

// Gives each leaf the chunks of its original.
void ShareTiedChunks(Contents& contents);

// Sets Array::tie of the leaves that have the same chunks, to a number that no other array of any
// checkpoint has. Returns OriginalsOf.
std::vector<size_t> FindTies(Contents& contents);

}  // namespace shardkeep
