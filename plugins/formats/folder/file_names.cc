#include "plugins/formats/folder/file_names.h"

#include <algorithm>
#include <vector>

#include "core/text.h"

namespace aggrex::folder {
namespace {

using Globs = std::initializer_list<const char*>;

bool Matches(const std::string& name, Globs globs) {
  // Hidden files are the system's, such as the "._NAME" that macOS leaves beside each NAME.
  return !name.starts_with('.') &&
         std::ranges::any_of(globs, [&](const char* glob) { return GlobMatches(glob, name); });
}

std::string FirstOf(std::span<const std::string> names, Globs wanted) {
  const auto found = std::ranges::find_first_of(wanted, names);
  return found == wanted.end() ? "" : *found;
}

}  // namespace

StatusOr<std::string> FindWeights(std::span<const std::string> names) {
  // In the order in which transformers and PEFT look for them.
  const std::string model = FirstOf(names, {"model.safetensors", "model.safetensors.index.json",
                                            "pytorch_model.bin", "pytorch_model.bin.index.json"});
  const std::string adapter = FirstOf(names, {"adapter_model.safetensors", "adapter_model.bin"});
  if (!model.empty() && !adapter.empty()) {
    return BadInput("the folder holds both ", Quote(model), " and ", Quote(adapter),
                    "; give the file that is meant");
  }
  if (!model.empty() || !adapter.empty()) return model + adapter;

  for (const Globs kind : {Globs{"*.safetensors.index.json"}, Globs{"*.safetensors"},
                           Globs{"*.bin.index.json"}, Globs{"*.bin", "*.pt", "*.pth", "*.npz"}}) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      if (Matches(name, kind)) found.push_back(name);
    }
    if (found.empty()) continue;
    if (Matches(found[0], {"*-[0-9]*-of-[0-9]*"})) {
      return BadInput("the folder has the shard ", Quote(found[0]), " but no index of the shards");
    }
    if (found.size() == 1) return found[0];
    return BadInput("the folder holds several models, such as ", Quote(found[0]), " and ",
                    Quote(found[1]), "; give each client's file as an input of its own");
  }
  return BadInput("the folder holds no model, such as model.safetensors");
}

bool IsStandardWeights(const std::string& name) {
  return Matches(name, {"model.safetensors", "model.safetensors.index.json",
                        "model-[0-9]*-of-*[0-9].safetensors", "pytorch_model.bin",
                        "pytorch_model.bin.index.json", "pytorch_model-[0-9]*-of-*[0-9].bin",
                        "adapter_model.safetensors", "adapter_model.bin"});
}

bool IsConfiguration(const std::string& name) {
  return Matches(
      name, {"config.json", "*_config.json", "tokenizer*.json", "*.model", "*.spm", "*.tiktoken",
             "*vocab*.json", "vocab*.txt", "merges.txt", "bpe.codes", "special_tokens_map.json",
             "added_tokens.json", "normalizer.json", "tekken.json", "chat_template.*"});
}

bool IsAccessory(const std::string& name) {
  return Matches(name, {"*.py", "README*", "LICEN[CS]E*", "NOTICE*"});
}

}  // namespace aggrex::folder
