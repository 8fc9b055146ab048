#include "plugins/formats/pytorch/state_dict.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "core/format.h"
#include "core/format_support.h"
#include "core/text.h"
#include "plugins/formats/pytorch/tensor.h"

namespace aggrex::pytorch {
namespace {

constexpr std::string_view kUsualKeys[] = {"state_dict", "model", "model_state_dict"};
constexpr size_t kCandidatesShown = 10;

bool IsContainer(const Object& object) {
  return object.kind == Object::kDict || object.kind == Object::kList;
}

// Visits what containers hold, by dotted path. A small pickle can share one container any number of
// times, so the work is limited.
class Walker {
 public:
  // Says whether to go into the item.
  using Visit = absl::FunctionRef<StatusOr<bool>(const std::string& path, const Object& item)>;

  Status Walk(const Object& container, Visit visit, size_t depth = 0) {
    if (depth == kMaxNesting)
      return BadInput("it nests past the limit of ", kMaxNesting, " levels");
    const bool dict = container.kind == Object::kDict;
    const size_t length = path_.size();
    for (size_t i = dict; i < container.items.size(); i += 1 + dict) {
      const Object& item = container[i];
      const bool plain = !IsContainer(item) && item.kind != Object::kCall;
      if (!plain) {
        if (depth > 0) path_ += '.';
        if (dict && container[i - 1].kind == Object::kText) {
          path_ += container[i - 1].text;
        } else {
          absl::StrAppend(&path_, dict ? container[i - 1].integer : i);
        }
      }
      // Whoever visits a container may look through its items once more.
      work_ += kItemCost + (plain ? 0 : path_.size() + item.items.size());
      if (work_ > kMaxWork) return BadInput("its names are past the limit of ", kMaxWork, " bytes");
      if (plain) continue;
      AGGREX_ASSIGN(const bool enter, visit(path_, item));
      if (enter && IsContainer(item)) AGGREX_TRY(Walk(item, visit, depth + 1));
      path_.resize(length);
    }
    return OkStatus();
  }

 private:
  static constexpr int64_t kItemCost = 8;
  static constexpr int64_t kMaxWork = kMaxHeaderBytes;
  std::string path_;
  int64_t work_ = 0;
};

bool IsModule(const Object& object) {
  return object.kind == Object::kCall && object[2].Find("_modules") != nullptr;
}

Status RefuseObject(const Object& object, const std::string& path) {
  const Object& type = object[0];
  const std::string name = Quote(absl::StrCat(type[0].text, ".", type[1].text));
  const std::string subject = path.empty() ? "it" : Quote(path);
  if (type[0].text.starts_with("__torch__")) {
    return BadInput(subject, " is a TorchScript program. Convert it with: ",
                    "torch.save(torch.jit.load(path).state_dict(), new_path)");
  }
  if (IsModule(object)) {
    return BadInput(subject, " is a whole pickled module (", name,
                    "), and loading that would run code. If you trust it, convert it with: ",
                    "torch.save(torch.load(path, weights_only=False)",
                    path.empty() ? "" : absl::StrCat("[", subject, "]"),
                    ".state_dict(), new_path)");
  }
  return BadInput(subject, " is not a tensor but a Python object made by ", name,
                  ", and aggrex never runs code; save model.state_dict()");
}

// A container that may be the model.
struct Candidate {
  std::string path;
  const Object* object;

  bool usual() const {
    const std::string_view last = std::string_view(path).substr(path.rfind('.') + 1);
    return std::ranges::contains(kUsualKeys, last);
  }
};

bool HoldsTensors(const Object& object) {
  return IsContainer(object) &&
         std::ranges::any_of(object.items, [](const Object* item) { return IsTensor(*item); });
}

StatusOr<const Object*> Choose(const Object& root, const std::string& key) {
  if (root.kind == Object::kCall) return RefuseObject(root, "");
  if (key == ".") return &root;
  std::vector<Candidate> candidates;
  if (HoldsTensors(root)) candidates.push_back({".", &root});
  const Object* chosen = nullptr;
  Status first_object;
  AGGREX_TRY(Walker().Walk(root, [&](const std::string& path, const Object& item) {
    if (path == key) chosen = &item;
    if (HoldsTensors(item) && item.Find("param_groups") == nullptr) {
      candidates.push_back({path, &item});
    } else if (item.kind == Object::kCall && !IsTensor(item)) {
      if (Candidate{path, &item}.usual()) {
        candidates.push_back({path, &item});
      } else if (first_object.ok()) {
        first_object = RefuseObject(item, path);
      }
    }
    return item.Find("param_groups") == nullptr;  // An optimiser's moments are no model.
  }));

  if (candidates.empty()) return first_object.ok() ? BadInput("it holds no tensors") : first_object;
  // A bare state dict needs no key, so that one round may mix it with training checkpoints.
  if (candidates.size() == 1 && candidates[0].object == &root) return &root;
  std::string chosen_path = key;
  const auto usual = std::ranges::count_if(candidates, &Candidate::usual);
  if (key.empty() && (usual == 1 || candidates.size() == 1)) {
    const Candidate& only =
        usual == 1 ? *std::ranges::find_if(candidates, &Candidate::usual) : candidates[0];
    chosen = only.object;
    chosen_path = only.path;
  }
  if (chosen != nullptr && chosen->kind == Object::kCall) return RefuseObject(*chosen, chosen_path);
  if (chosen != nullptr) return chosen;

  std::string list;
  for (size_t i = 0; i < std::min(candidates.size(), kCandidatesShown); ++i) {
    absl::StrAppend(&list, i > 0 ? ", " : "", Quote(candidates[i].path));
  }
  return BadInput(key.empty() ? "it holds several state dicts" : "it has no key " + Quote(key),
                  "; choose with --state-dict from ", list,
                  candidates.size() > kCandidatesShown ? " and more" : "",
                  " ('.' takes every tensor in the file)");
}

}  // namespace

StatusOr<std::vector<NamedTensor>> FindStateDict(const Object& root, const std::string& key) {
  if (IsTensor(root)) return std::vector<NamedTensor>{{"arr_0", &root}};  // As a lone NumPy array.
  AGGREX_ASSIGN(const Object* model, Choose(root, key));
  std::vector<NamedTensor> tensors;
  AGGREX_TRY(
      Walker().Walk(*model, [&](const std::string& path, const Object& item) -> StatusOr<bool> {
        if (IsContainer(item)) return true;
        if (!IsTensor(item)) return RefuseObject(item, path);
        tensors.push_back({path, &item});
        AGGREX_TRY(CheckTensorCount(tensors.size()));
        return false;
      }));
  return tensors;
}

}  // namespace aggrex::pytorch
