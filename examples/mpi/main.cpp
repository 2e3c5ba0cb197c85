// Answers an export of sbpcheck with the casts of casts.hpp:  mpiexec -n 8 ./answer DIR
#include <iostream>
#include <regex>

#include "casts.hpp"

using nlohmann::json;
namespace fs = std::filesystem;

// Why this runtime cannot run a case; or nothing, if it claims the case.
std::string obstacle(const json& test, int world_size) {
  if (test["format"] != 1) return "it reads format 1 only";
  if (test["rule"] == "chunk") return "it splits by the rule balanced";
  if (test["world_size"] > world_size) return "it was started with too few ranks";
  if (test["meshes"].size() > 1) return "it casts within one mesh";
  if (!test["backward"].is_null()) return "it has no gradients";
  if (test["setup"] != "") return "it has no setups";
  for (const auto& step : test["steps"]) {
    if (step["op"] != "cast") return "it has no op but cast";
  }
  std::vector<json> tensors(test["inputs"].begin(), test["inputs"].end());
  for (const auto& step : test["steps"]) tensors.push_back(step["results"][0]);
  for (const auto& tensor : tensors) {
    for (const std::string entry : tensor["layout"]) {
      if (!std::regex_match(entry, std::regex("S[0-9]+|B|P"))) return "it has only S, B and P";
      const bool is_half = tensor["dtype"] == "f16" || tensor["dtype"] == "bf16";
      if (entry == "P" && is_half) return "MPI cannot add up 16-bit floats";
    }
  }
  return "";
}

// Every rank of the world calls this. One that is not on the mesh gets no axes.
std::vector<Axis> join(const json& mesh, int rank) {
  const std::vector<int> ranks = mesh["ranks"];
  const int place = std::find(ranks.begin(), ranks.end(), rank) - ranks.begin();
  const bool is_member = place < static_cast<int>(ranks.size());
  std::vector<Axis> axes;
  int stride = ranks.size();
  for (const int size : mesh["shape"]) {
    stride /= size;
    Axis axis{MPI_COMM_NULL, place / stride % size, size};
    const int first_of_line = is_member ? place - axis.position * stride : MPI_UNDEFINED;
    MPI_Comm_split(MPI_COMM_WORLD, first_of_line, axis.position, &axis.line);
    if (is_member) axes.push_back(axis);
  }
  return axes;
}

// As in "f32:4x6:S0,B".
std::string type_of(const json& tensor) {
  std::string shape, layout;
  for (const int length : tensor["shape"]) shape += "x" + std::to_string(length);
  for (const std::string entry : tensor["layout"]) layout += "," + entry;
  return tensor["dtype"].get<std::string>() + ":" + (shape.empty() ? "0d" : shape.substr(1)) + ":" +
         layout.substr(1);
}

void answer(const json& test, const fs::path& folder, int rank, const std::vector<Axis>& axes) {
  const std::string ending = "." + std::to_string(rank) + ".safetensors";
  Shards values = read_shards(folder / ("in" + ending));
  std::map<std::string, Layout> layouts;
  for (const auto& input : test["inputs"]) layouts[input["name"]] = input["layout"];

  for (const auto& step : test["steps"]) {
    const std::string operand = step["operands"][0], result = step["results"][0]["name"];
    layouts[result] = step["arguments"]["to"];
    values[result] = cast(values[operand], layouts[operand], layouts[result], axes);
  }

  Shards outputs;
  std::map<std::string, std::string> types;
  for (const auto& output : test["outputs"]) {
    outputs[output["name"]] = values[output["name"]];
    types[output["name"]] = type_of(output);
  }
  write_shards(folder / ("out" + ending), outputs, types);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank, world_size;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  const fs::path root = argc == 2 ? argv[1] : "";
  std::ifstream cases(root / "cases.jsonl");
  if (argc != 2 || !cases) {
    if (rank == 0) std::cerr << "give the folder that `sbpcheck export` wrote\n";
    MPI_Finalize();
    return 2;
  }
  if (rank == 0) write_file(root / "runtime.json", R"({"name": "mpi-example", "version": "1"})");

  std::map<json, std::vector<Axis>> meshes;
  for (std::string line; std::getline(cases, line);) {
    const json test = json::parse(line);
    const fs::path folder = root / test["folder"].get<std::string>();
    if (const std::string reason = obstacle(test, world_size); !reason.empty()) {
      const json status = {{"status", "unsupported"}, {"reason", reason}};
      if (rank == 0) write_file(folder / "status.json", status.dump());
      continue;
    }
    if (rank == 0) fs::remove(folder / "status.json");  // An earlier run may have had fewer ranks.
    const json& mesh = test["meshes"][0];
    if (!meshes.count(mesh)) meshes[mesh] = join(mesh, rank);
    if (!meshes[mesh].empty()) answer(test, folder, rank, meshes[mesh]);
  }
  MPI_Finalize();
}
