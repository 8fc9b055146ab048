#include "core/team_inputs.h"

#include <map>

#include "core/cluster.pb.h"
#include "core/stored_model.h"

namespace aggrex {
namespace {

void Describe(const TensorTable& table, stored::Descriptions::Table& out) {
  out.set_type(table.type.Serialize());
  for (const int tensor : table.order) {
    out.add_order(tensor);
    out.add_sources(table.extents[tensor].source);
    out.add_offsets(table.extents[tensor].offset);
  }
}

StatusOr<TensorTablePtr> Restore(const stored::Descriptions::Table& table) {
  AGGREX_ASSIGN(const ValueType type, ValueType::Parse(table.type()));
  std::vector<StoredTensor> tensors;
  tensors.reserve(table.order_size());
  for (int i = 0; i < table.order_size(); ++i)
    tensors.push_back({type[table.order(i)], {table.sources(i), table.offsets(i)}});
  return TensorTable::Create(tensors);
}

std::string PackText(const Metadata& text) {
  std::vector<std::string> items;
  for (const auto& [key, value] : text) items.insert(items.end(), {key, value});
  return Pack(items);
}

Metadata UnpackText(std::string_view packed) {
  const std::vector<std::string_view> items = Unpack(packed);
  Metadata text;
  for (size_t i = 0; i < items.size(); i += 2) text.emplace(items[i], items[i + 1]);
  return text;
}

std::string Describe(std::span<const Input> inputs) {
  stored::Descriptions all;
  std::map<const TensorTable*, int> tables;
  for (const Input& input : inputs) {
    auto& out = *all.add_models();
    if (!input.model.ok()) {
      out.set_error(PackStatus(input.model.status()));
      continue;
    }
    const auto& model = static_cast<const StoredModel&>(**input.model);
    const auto [table, added] = tables.emplace(model.table.get(), tables.size());
    if (added) Describe(*model.table, *all.add_tables());
    out.set_table(table->second);
    out.set_text(PackText(model.text));
    out.set_settings(PackText(model.settings));
    out.set_folder(model.folder);
    out.mutable_shards()->Assign(model.shards.begin(), model.shards.end());
  }
  return all.SerializeAsString();
}

Status Restore(const std::string& bytes, std::span<Input> inputs) {
  stored::Descriptions all;
  if (!all.ParseFromString(bytes) || all.models_size() != inputs.size())
    return Failure("the ranks have different lists of inputs");
  std::vector<TensorTablePtr> tables;
  for (const auto& table : all.tables()) {
    AGGREX_ASSIGN(tables.emplace_back(), Restore(table));
  }
  for (int i = 0; i < all.models_size(); ++i) {
    const auto& described = all.models(i);
    if (described.has_error()) {
      inputs[i].model = UnpackStatus(described.error());
      continue;
    }
    auto model = std::make_shared<StoredModel>();
    model->table = tables[described.table()];
    model->text = UnpackText(described.text());
    model->settings = UnpackText(described.settings());
    model->folder = described.folder();
    model->shards = {described.shards().begin(), described.shards().end()};
    inputs[i].model = std::move(model);
  }
  return OkStatus();
}

}  // namespace

Status ShareDescriptions(Team& team, std::span<Input> inputs) {
  AGGREX_ASSIGN(const auto all, team.AllGather(Describe(team.Share(inputs.size()).of(inputs))));
  for (int rank = 0; rank < team.size(); ++rank) {
    if (rank == team.rank()) continue;
    AGGREX_TRY(Restore(all[rank], team.ShareOf(inputs.size(), rank).of(inputs)));
  }
  return OkStatus();
}

}  // namespace aggrex
