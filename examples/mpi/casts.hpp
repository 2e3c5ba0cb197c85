// The runtime under test: casts between layouts of S, B and P, with MPI's collectives.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include <mpi.h>

#include "safetensors.hpp"

using Layout = std::vector<std::string>;  // an entry for each mesh axis: "S0", "S1", "B" or "P"

// The ranks that differ from this one only along one axis of the mesh.
struct Axis {
  MPI_Comm line;
  int position, size;
};

inline const std::map<std::string, int> ELEMENT_BYTES = {
    {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"I16", 2}, {"F16", 2},
    {"BF16", 2}, {"I32", 4}, {"F32", 4}, {"I64", 8}, {"F64", 8}};

// Those that MPI can add up.
inline const std::map<std::string, MPI_Datatype> SUMMABLE = {
    {"U8", MPI_UINT8_T},  {"I8", MPI_INT8_T}, {"I16", MPI_INT16_T}, {"I32", MPI_INT32_T},
    {"I64", MPI_INT64_T}, {"F32", MPI_FLOAT}, {"F64", MPI_DOUBLE}};

// Along `dim`, a shard is `rows` runs of slices, and each slice has `slice_bytes`.
struct Runs {
  int64_t rows, slice_bytes;

  Runs(const Shard& x, int dim) {
    const auto at = x.shape.begin() + dim;
    rows = std::accumulate(x.shape.begin(), at, int64_t{1}, std::multiplies<>());
    slice_bytes = std::accumulate(at + 1, x.shape.end(), int64_t{ELEMENT_BYTES.at(x.dtype)},
                                  std::multiplies<>());
  }
};

// S to B. Shards may differ in length, so the ranks first tell each other theirs.
inline Shard all_gather(const Shard& x, int dim, const Axis& axis) {
  const Runs runs(x, dim);
  std::vector<int64_t> lengths(axis.size);
  MPI_Allgather(&x.shape[dim], 1, MPI_INT64_T, lengths.data(), 1, MPI_INT64_T, axis.line);

  std::vector<int> counts, offsets;
  int total = 0;
  for (const int64_t length : lengths) {
    offsets.push_back(total);
    counts.push_back(runs.rows * length * runs.slice_bytes);
    total += counts.back();
  }
  std::vector<char> received(total);
  MPI_Allgatherv(x.bytes.data(), x.bytes.size(), MPI_BYTE, received.data(), counts.data(),
                 offsets.data(), MPI_BYTE, axis.line);

  // The shards have arrived one after another. Each row of the result has a run from each.
  Shard whole{x.dtype, x.shape, {}};
  whole.shape[dim] = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  for (int64_t row = 0; row < runs.rows; ++row) {
    for (int part = 0; part < axis.size; ++part) {
      const int64_t run_bytes = lengths[part] * runs.slice_bytes;
      const auto run = received.begin() + offsets[part] + row * run_bytes;
      whole.bytes.insert(whole.bytes.end(), run, run + run_bytes);
    }
  }
  return whole;
}

// P to B.
inline Shard all_reduce(Shard x, const Axis& axis) {
  const int count = x.bytes.size() / ELEMENT_BYTES.at(x.dtype);
  MPI_Allreduce(MPI_IN_PLACE, x.bytes.data(), count, SUMMABLE.at(x.dtype), MPI_SUM, axis.line);
  return x;
}

// The split rule `balanced`: the first `length % parts` parts have one more than the others.
inline int64_t start_of(int64_t part, int64_t parts, int64_t length) {
  return part * (length / parts) + std::min(part, length % parts);
}

// B to S.
inline Shard own_part(const Shard& x, int dim, const Axis& axis) {
  const Runs runs(x, dim);
  const int64_t length = x.shape[dim];
  const int64_t start = start_of(axis.position, axis.size, length);
  Shard part{x.dtype, x.shape, {}};
  part.shape[dim] = start_of(axis.position + 1, axis.size, length) - start;
  for (int64_t row = 0; row < runs.rows; ++row) {
    const auto run = x.bytes.begin() + (row * length + start) * runs.slice_bytes;
    part.bytes.insert(part.bytes.end(), run, run + part.shape[dim] * runs.slice_bytes);
  }
  return part;
}

// B to P. The first rank keeps the value, and the others hold zeros.
inline Shard own_summand(Shard x, const Axis& axis) {
  if (axis.position > 0) std::fill(x.bytes.begin(), x.bytes.end(), 0);
  return x;
}

// The first axes stay as they are if both layouts agree on them. The others go through B. An
// outer axis splits a dimension before an inner one does, so they are undone from the inside out.
inline Shard cast(Shard x, const Layout& from, const Layout& to, const std::vector<Axis>& axes) {
  const int kept = std::mismatch(from.begin(), from.end(), to.begin()).first - from.begin();
  const int count = axes.size();
  for (int axis = count - 1; axis >= kept; --axis) {
    if (from[axis][0] == 'S') x = all_gather(x, std::stoi(from[axis].substr(1)), axes[axis]);
    if (from[axis] == "P") x = all_reduce(x, axes[axis]);
  }
  for (int axis = kept; axis < count; ++axis) {
    if (to[axis][0] == 'S') x = own_part(x, std::stoi(to[axis].substr(1)), axes[axis]);
    if (to[axis] == "P") x = own_summand(x, axes[axis]);
  }
  return x;
}
