#include "core/reconcile.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/adapters.h"
#include "core/team.h"
#include "core/text.h"

namespace aggrex {
namespace {

// What DistributedDataParallel, torch.compile and Opacus put before every name.
constexpr std::string_view kWrappers[] = {"module.", "_orig_mod.", "_module."};

using Names = std::vector<std::string>;

// The base or a readable client.
struct Member {
  Input* input;  // Null for the base.
  StoredModelPtr model;
};

// Gives each member the table that `edit` makes of its tensors, where `edit` returns true. Members
// that share a table cost one call.
Status Retable(std::span<Member> members,
               absl::FunctionRef<bool(const ValueType&, std::vector<StoredTensor>&)> edit) {
  std::map<TensorTablePtr, TensorTablePtr> edited;
  for (Member& member : members) {
    const TensorTablePtr& old = member.model->table;
    TensorTablePtr& table = edited[old];
    if (table == nullptr) {
      std::vector<StoredTensor> tensors = old->Tensors();
      AGGREX_ASSIGN(table, edit(old->type, tensors) ? TensorTable::Create(tensors) : old);
    }
    if (table == old) continue;
    auto model = std::make_shared<StoredModel>(*member.model);
    model->table = table;
    member.model = std::move(model);
  }
  return OkStatus();
}

// The wrappers that all names start with. Names are sorted, so the first and the last decide.
std::string WrapperPrefix(const ValueType& type) {
  std::string prefix;
  for (bool longer = type.size() > 0; longer;) {
    longer = false;
    for (const std::string_view wrapper : kWrappers) {
      std::string more = absl::StrCat(prefix, wrapper);
      if (type[0].name.starts_with(more) && type[type.size() - 1].name.starts_with(more)) {
        prefix = std::move(more);
        longer = true;
      }
    }
  }
  return prefix;
}

void ReplacePrefix(std::vector<StoredTensor>& tensors, size_t size, const std::string& prefix) {
  for (StoredTensor& tensor : tensors) tensor.type.name.replace(0, size, prefix);
}

Status UnifyPrefixes(const CheckpointPtr& base, std::span<const Input> inputs,
                     std::span<Member> members) {
  std::map<std::string, std::vector<ValueType>> by_prefix;
  if (base) by_prefix[WrapperPrefix(base->type())].push_back(base->type());
  for (const Input& input : inputs) {
    if (!input.model.ok()) continue;
    const ValueType& type = (*input.model)->type();
    std::vector<ValueType>& types = by_prefix[WrapperPrefix(type)];
    if (types.empty() || types.back() != type) types.push_back(type);
  }
  if (by_prefix.size() < 2) return OkStatus();

  const std::string wanted = base ? WrapperPrefix(base->type()) : "";
  // A model may have a part that is really called "module", and a client may hold only that part.
  std::set<std::string_view> real_names;
  for (const ValueType& type : by_prefix[wanted]) {
    for (const TensorType& tensor : type.tensors()) real_names.insert(tensor.name);
    if (base) break;
  }
  return Retable(members, [&](const ValueType& type, std::vector<StoredTensor>& tensors) {
    const std::string prefix = WrapperPrefix(type);
    if (prefix == wanted || type.size() == 0 || real_names.contains(type[0].name)) return false;
    ReplacePrefix(tensors, prefix.size(), wanted);
    return true;
  });
}

// The groups of tied names in the base or, if it has none, in most of the clients that have some.
std::vector<Names> CandidateTies(std::span<const Member> members) {
  std::map<const TensorTable*, size_t> tables;
  for (const Member& member : members) {
    if (member.model->table->ties.empty()) continue;
    tables[member.model->table.get()] += member.input == nullptr ? members.size() : 1;
  }
  std::map<std::vector<Names>, size_t> votes;
  for (const auto& [table, count] : tables) {
    std::vector<Names> groups;
    for (const std::vector<int>& tie : table->ties) {
      Names& group = groups.emplace_back();
      for (const int tensor : tie) group.push_back(table->type[tensor].name);
    }
    std::ranges::sort(groups);
    votes[groups] += count;
  }
  if (votes.empty()) return {};
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

StatusOr<bool> SameValues(const StoredModel& model, int first, int second) {
  const TensorType& type = model.type()[first];
  if (type.dtype != model.type()[second].dtype || type.shape != model.type()[second].shape) {
    return false;
  }
  if (model.table->extents[first] == model.table->extents[second]) return true;
  std::vector<std::byte> a, b;
  for (int64_t offset = 0; offset < type.size(); offset += kBlockSize) {
    const size_t size = std::min<int64_t>(kBlockSize, type.size() - offset);
    a.resize(size * Width(type.dtype));
    b.resize(a.size());
    AGGREX_TRY(model.Read({{{first, offset, size}}}, a.data()));
    AGGREX_TRY(model.Read({{{second, offset, size}}}, b.data()));
    if (std::memcmp(a.data(), b.data(), a.size()) != 0) return false;
  }
  return true;
}

// A model keeps a tie by sharing the storage, by storing one of the names, or with equal copies.
Status CheckTie(const StoredModel& model, const Names& group) {
  std::optional<int> first;
  for (const std::string& name : group) {
    const std::optional<int> tensor = model.type().Find(name);
    if (!tensor) continue;
    if (!first) first = tensor;
    AGGREX_ASSIGN(const bool same, SameValues(model, *first, *tensor));
    if (same) continue;
    return BadInput("tensors ", Quote(model.type()[*first].name), " and ", Quote(name),
                    " differ, but are tied in the other models");
  }
  return OkStatus();
}

// Whether the base and a strict majority of the clients keep the tie. If so, the others are bad.
StatusOr<bool> EnforceTie(std::span<const Member> members, const Names& group, Team* team) {
  std::vector<Status> checks(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    if (!members[i].model->sources.empty()) checks[i] = CheckTie(*members[i].model, group);
  }
  if (team != nullptr) AGGREX_TRY(team->Spread(checks));
  std::vector<std::pair<Input*, Status>> broken;
  size_t clients = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    const Member& member = members[i];
    const Status& kept = checks[i];
    clients += member.input != nullptr;
    if (kept.ok()) continue;
    if (!IsBadInput(kept)) return At(kept, member.input ? Quote(member.input->id) : "the base");
    if (member.input == nullptr) return false;
    broken.emplace_back(member.input, kept);
  }
  if (!broken.empty() && 2 * broken.size() >= clients) return false;
  for (const auto& [input, cause] : broken) input->model = cause;
  return true;
}

// Renames tensors by `kept_name`, and keeps the first of those that then share a name.
Status DropAliases(std::span<Member> members, const std::map<std::string, std::string>& kept_name) {
  if (kept_name.empty()) return OkStatus();
  return Retable(members, [&](const ValueType&, std::vector<StoredTensor>& tensors) {
    std::set<std::string> seen;
    std::vector<StoredTensor> once;
    for (StoredTensor& tensor : tensors) {
      if (const auto kept = kept_name.find(tensor.type.name); kept != kept_name.end()) {
        if (!seen.insert(kept->second).second) continue;
        tensor.type.name = kept->second;
      }
      once.push_back(std::move(tensor));
    }
    tensors = std::move(once);
    return true;
  });
}

// Leaves each model one name for a tied tensor: the one that most hold, or else the first stored,
// which is the embedding's and not the head's.
Status MergeTies(std::span<Member> members, Reconciled& out, Team* team) {
  std::map<std::string, std::string> kept_name;
  for (const Names& group : CandidateTies(members)) {
    AGGREX_ASSIGN(const bool holds, EnforceTie(members, group, team));
    if (!holds) continue;
    Names in_output;
    std::map<std::string, size_t> holders;
    for (const std::string& name : group) {
      const auto has = [&](const Member& m) { return m.model->type().Find(name).has_value(); };
      holders[name] = std::ranges::count_if(members, has);
      if (out.has_base ? has(members[0]) : 2 * holders[name] >= members.size()) {
        in_output.push_back(name);
      }
    }
    if (in_output.empty()) continue;
    const std::string kept = *std::ranges::max_element(
        in_output, {}, [&](const std::string& name) { return holders[name]; });
    for (const std::string& name : group) kept_name[name] = kept;
    out.tied[kept] = std::move(in_output);
  }
  return DropAliases(members, kept_name);
}

// The base's text, or else what a strict majority says. "format" tells libraries how to load the
// file, so any client may supply it; "num_examples" describes one client only.
Metadata SharedMetadata(std::span<const Member> members, bool has_base) {
  Metadata shared = has_base ? members[0].model->text : Metadata();
  std::map<std::pair<std::string_view, std::string_view>, size_t> votes;
  for (const Member& member : members) {
    for (const auto& [key, value] : member.model->text) ++votes[{key, value}];
  }
  for (const auto& [entry, count] : votes) {
    if (!has_base && 2 * count > members.size()) shared.emplace(entry);
  }
  if (votes.contains({"format", "pt"})) shared.emplace("format", "pt");
  shared.erase("num_examples");
  return shared;
}

}  // namespace

StatusOr<Reconciled> Reconcile(CheckpointPtr& base, std::span<Input> inputs, Team* team) {
  std::vector<Member> members;
  bool all_stored = true;
  const auto enlist = [&](Input* input, const CheckpointPtr& model) {
    StoredModelPtr stored = std::dynamic_pointer_cast<const StoredModel>(model);
    all_stored &= stored != nullptr;
    if (stored) members.push_back({input, std::move(stored)});
  };
  Reconciled out;
  if (base) enlist(nullptr, base);
  out.has_base = !members.empty();
  for (Input& input : inputs) {
    if (input.model.ok()) enlist(&input, *input.model);
  }
  std::ranges::sort(std::span(members).subspan(out.has_base), {},
                    [](const Member& member) -> const std::string& { return member.input->id; });

  AGGREX_TRY(UnifyPrefixes(base, inputs, members));
  for (const Member& member : members) out.examples.push_back({member.model, {}});
  if (all_stored) AGGREX_TRY(MergeTies(members, out, team));
  out.metadata = SharedMetadata(members, out.has_base);

  for (size_t i = 0; i < members.size(); ++i) {
    const auto& [input, model] = members[i];
    out.examples[i].type = model->type();
    if (input == nullptr) {
      base = model;
    } else if (input->model.ok()) {
      input->model = model;
    }
  }
  AGGREX_TRY(CheckAdapters(base, inputs));
  return out;
}

void Reconciled::ForgetClients() {
  examples.resize(has_base);
  const Member base{nullptr, has_base ? examples[0].stored : nullptr};
  metadata = SharedMetadata({&base, has_base}, has_base);
}

StatusOr<CheckpointPtr> Reconciled::Conform(const ValueType& type, CheckpointPtr model) const {
  Member member{nullptr, std::dynamic_pointer_cast<const StoredModel>(model)};
  if (member.model == nullptr || model->type().size() == 0 || model->type() == type) return model;
  AGGREX_TRY(Retable({&member, 1}, [&](const ValueType& own, std::vector<StoredTensor>& tensors) {
    if (type.Find(own[0].name)) return false;
    ReplacePrefix(tensors, WrapperPrefix(own).size(), WrapperPrefix(type));
    return true;
  }));
  std::vector<Names> groups = CandidateTies({&member, 1});
  for (const auto& [kept, names] : tied) groups.push_back(names);
  std::map<std::string, std::string> kept_name;
  for (const Names& group : groups) {
    const auto in_type = [&](const std::string& name) { return type.Find(name).has_value(); };
    const auto kept = std::ranges::find_if(group, in_type);
    if (kept == group.end()) continue;
    AGGREX_TRY(CheckTie(*member.model, group));
    for (const std::string& name : group) kept_name[name] = in_type(name) ? name : *kept;
  }
  AGGREX_TRY(DropAliases({&member, 1}, kept_name));
  return member.model;
}

OutputPlan Reconciled::Plan(const ValueType& type) const {
  // A model with the output's very dtypes is best, since its configuration names them.
  const auto first_that_fits = [&](bool folder) -> StoredModelPtr {
    const auto known = [&](const TensorType& tensor) { return type.Find(tensor.name).has_value(); };
    StoredModelPtr other_precision, partial;
    for (const auto& [stored, seen] : examples) {
      if (folder && stored->folder.empty()) continue;
      if (seen == type) return stored;
      if (other_precision) continue;
      if (!seen.DifferenceFrom(type, ValueType::Floats::kAnyPrecision)) other_precision = stored;
      if (!partial && std::ranges::all_of(seen.tensors(), known)) partial = stored;
    }
    return other_precision ? other_precision : partial;
  };
  OutputPlan plan{.type = type, .metadata = metadata, .layout = first_that_fits(true)};
  plan.layout_is_base = has_base && plan.layout == examples[0].stored;

  std::map<std::string_view, int> unplaced;
  for (int tensor = 0; tensor < type.size(); ++tensor) {
    const auto names = tied.find(type[tensor].name);
    unplaced[type[tensor].name] = tensor;
    if (names == tied.end()) continue;
    for (const std::string& name : names->second) unplaced[name] = tensor;
  }
  if (const StoredModelPtr example = first_that_fits(false)) {
    for (const int stored : example->table->order) {
      const auto entry = unplaced.extract(example->type()[stored].name);
      if (entry) plan.entries.push_back({std::string(entry.key()), entry.mapped()});
    }
  }
  for (const auto& [name, tensor] : unplaced) plan.entries.push_back({std::string(name), tensor});
  return plan;
}

}  // namespace aggrex
