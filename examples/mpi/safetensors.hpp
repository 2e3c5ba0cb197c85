// Reading and writing safetensors files. One has the length of its header in 8 little-endian
// bytes, the header as JSON, and then the bytes of its tensors in row-major order.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

struct Shard {
  std::string dtype;  // as safetensors spells it, such as "F32"
  std::vector<int64_t> shape;
  std::vector<char> bytes;
};

using Shards = std::map<std::string, Shard>;

inline Shards read_shards(const std::filesystem::path& path) {
  std::ifstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path, std::ios::binary);
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof length);
  std::string text(length, ' ');
  file.read(text.data(), length);

  Shards shards;
  const auto header = nlohmann::json::parse(text);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const uint64_t begin = entry["data_offsets"][0], end = entry["data_offsets"][1];
    Shard shard{entry["dtype"], entry["shape"], std::vector<char>(end - begin)};
    file.seekg(sizeof length + length + begin);
    file.read(shard.bytes.data(), end - begin);
    shards[name] = shard;
  }
  return shards;
}

// It is written under another name first, so that `sbpcheck judge` never reads half a file.
inline void write_file(const std::filesystem::path& path, const std::string& content) {
  const auto draft = path.string() + ".draft";
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(draft, std::ios::binary);
  file << content;
  file.close();
  std::filesystem::rename(draft, path);
}

// `types` has the global type that the runtime claims for each tensor, as in "f32:4x6:B".
inline void write_shards(const std::filesystem::path& path, const Shards& shards,
                         const std::map<std::string, std::string>& types) {
  nlohmann::json header = {{"__metadata__", types}};
  std::string data;
  for (const auto& [name, shard] : shards) {
    header[name] = {{"dtype", shard.dtype},
                    {"shape", shard.shape},
                    {"data_offsets", {data.size(), data.size() + shard.bytes.size()}}};
    data.append(shard.bytes.begin(), shard.bytes.end());
  }
  const std::string text = header.dump();
  const uint64_t length = text.size();
  write_file(path, std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data);
}
