// The chain syntax.
#include "core/spec.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/config_text.h"
#include "core/text.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace aggrex {
namespace {

constexpr size_t kMaxSpecBytes = 1 << 20;
constexpr int kMaxDepth = 16;

class Parser {
 public:
  Parser(Registry& registry, std::string_view text) : registry_(registry), text_(text) {}

  StatusOr<std::vector<StageSpec>> Chain() {
    if (text_.size() > kMaxSpecBytes) return BadUsage("the spec is longer than the limit of 1 MiB");
    std::vector<StageSpec> stages;
    do {
      AGGREX_ASSIGN(stages.emplace_back(), OneStage());
    } while (Eat('|'));
    if (SkipBlanks() < text_.size()) return Error(at_, "expected '|' between stages");
    return stages;
  }

 private:
  StatusOr<StageSpec> OneStage() {
    const size_t start = SkipBlanks();
    const std::string_view name = Word();
    if (name.empty()) return Error(start, "expected the name of a plugin");
    const StatusOr<const Factory*> factory = registry_.Find(name);
    if (!factory.ok()) return Error(start, factory.status().message());
    if (!(*factory)->config) return Error(start, Quote(name), " is a file format");
    const std::shared_ptr<Factory::Config> config((*factory)->config->New());
    if (Eat('(')) AGGREX_TRY(Arguments(*config, name, ')', 0));
    return StageSpec{*factory, config};
  }

  Status Arguments(Factory::Config& config, std::string_view owner, char close, int depth) {
    if (depth > kMaxDepth) return Error(at_, "the arguments are nested too deeply");
    const auto& message = *config.GetDescriptor();
    std::set<std::string_view> given;
    while (!Eat(close)) {
      const size_t start = SkipBlanks();
      const std::string_view name = Word();
      if (name.empty())
        return Error(start, "expected a field's name or '", std::string(1, close), "'");
      const auto* field = message.FindFieldByName(name);
      if (!field) {
        std::vector<std::string> names(message.field_count());
        for (size_t i = 0; i < names.size(); ++i) names[i] = message.field(i)->name();
        return Error(start, owner, " has no field ", Quote(name), Suggest(name, names),
                     absl::ascii_isdigit(name[0]) ? " (write FIELD=VALUE)" : "");
      }
      if (!given.insert(name).second) return Error(start, name, " is given twice");
      if (!Eat('=') && !Eat(':')) return Error(at_, "expected '=' after ", name);
      if (field->is_repeated() && Eat('[')) {
        while (!Eat(']')) {
          AGGREX_TRY(OneValue(config, *field, depth));
          AGGREX_TRY(Separator(']'));
        }
      } else {
        AGGREX_TRY(OneValue(config, *field, depth));
      }
      AGGREX_TRY(Separator(close));
    }
    return OkStatus();
  }

  Status OneValue(Factory::Config& config, const google::protobuf::FieldDescriptor& field,
                  int depth) {
    const size_t start = SkipBlanks();
    if (field.message_type()) {
      if (!Eat('{')) return Error(start, "expected '{' to open the fields of ", field.name());
      const auto& fields = *config.GetReflection();
      auto* inner = field.is_repeated() ? fields.AddMessage(&config, &field)
                                        : fields.MutableMessage(&config, &field);
      return Arguments(*inner, field.name(), '}', depth + 1);
    }
    std::string value;
    if (Eat('"') || Eat('\'')) {
      for (; at_ < text_.size() && text_[at_] != text_[start]; ++at_) {
        const std::string_view pair = text_.substr(at_, 2);
        if (pair == "\\\\" || pair == "\\\"" || pair == "\\'") ++at_;
        value += text_[at_];
      }
      if (at_++ == text_.size()) return Error(start, "this quote is never closed");
    } else {
      value = Word();
      if (value.empty()) return Error(start, "expected a value for ", field.name());
      // Typographic quotes would otherwise become part of a text.
      if (static_cast<signed char>(value[0]) < 0)
        return Error(start, "put text in plain \" quotes");
    }
    const Status set = SetField(config, field, value);
    return set.ok() ? set : Error(start, set.message());
  }

  Status Separator(char close) {
    if (Eat(',') || (at_ < text_.size() && text_[at_] == close)) return OkStatus();
    return Error(at_, "expected ',' or '", std::string(1, close), "'");
  }

  size_t SkipBlanks() {
    constexpr std::string_view kNoBreakSpace = "\u00a0";
    while (at_ < text_.size()) {
      if (text_[at_] == '#') {
        at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
      } else if (text_.substr(at_).starts_with(kNoBreakSpace)) {
        at_ += kNoBreakSpace.size();
      } else if (absl::ascii_isspace(text_[at_])) {
        ++at_;
      } else {
        break;
      }
    }
    return at_;
  }

  bool Eat(char mark) {
    if (SkipBlanks() == text_.size() || text_[at_] != mark) return false;
    ++at_;
    return true;
  }

  std::string_view Word() {
    const size_t start = at_;
    at_ = std::min(text_.find_first_of(" \t\r\n#|(){}[],=:\"'\xc2", at_), text_.size());
    return text_.substr(start, at_ - start);
  }

  // Shows the line of `position` with a mark under it.
  template <typename... Parts>
  Status Error(size_t position, const Parts&... parts) const {
    const std::string_view before = text_.substr(0, position);
    const size_t line_start = before.rfind('\n') + 1;
    const size_t shown_start = std::max(line_start, position - std::min<size_t>(position, 80));
    const std::string_view after = text_.substr(position, 60);
    const std::string left = Printable(before.substr(shown_start));
    const bool lines = text_.contains('\n');
    return BadUsage(lines ? absl::StrCat("line ", std::ranges::count(before, '\n') + 1, ": ") : "",
                    parts..., "\n  ", left, Printable(after.substr(0, after.find_first_of("\r\n"))),
                    "\n  ", std::string(left.size(), ' '), "^");
  }

  Registry& registry_;
  std::string_view text_;
  size_t at_ = 0;
};

Status Expand(Registry& registry, const std::vector<StageSpec>& stages, int depth, Spec& out) {
  for (const StageSpec& stage : stages) {
    const Factory& factory = *stage.factory;
    if (factory.kind == Kind::kExecutor)
      return BadUsage(Quote(factory.name), " is an executor, not a stage");
    if (out.stages.size() == kMaxStages || depth > kMaxDepth) {
      return BadUsage("the spec has more than the limit of ", kMaxStages, " stages");
    }
    if (factory.kind != Kind::kPreset) {
      out.stages.push_back(stage);
      continue;
    }
    const StatusOr<std::string> text = std::get<Factory::MakeSpec>(factory.make)(*stage.config);
    AGGREX_TRY(At(text.status(), factory.name));
    AGGREX_ASSIGN(const std::vector<StageSpec> expansion, Parser(registry, *text).Chain());
    AGGREX_TRY(Expand(registry, expansion, depth + 1, out));
  }
  return OkStatus();
}

}  // namespace

std::string StageSpec::ToString(Defaults defaults) const {
  const std::string arguments = ArgumentsText(*config, defaults);
  return arguments.empty() ? factory->name : absl::StrCat(factory->name, "(", arguments, ")");
}

std::string Spec::ToString(StageSpec::Defaults defaults) const {
  return absl::StrJoin(stages, " | ", [&](std::string* out, const StageSpec& stage) {
    *out += stage.ToString(defaults);
  });
}

StatusOr<Spec> ParseSpec(Registry& registry, std::string_view text) {
  AGGREX_ASSIGN(const std::vector<StageSpec> stages, Parser(registry, text).Chain());
  Spec spec;
  AGGREX_TRY(Expand(registry, stages, 0, spec));
  return spec;
}

StatusOr<std::shared_ptr<Executor>> MakeExecutor(Registry& registry, std::string_view text) {
  AGGREX_ASSIGN(const std::vector<StageSpec> named, Parser(registry, text).Chain());
  const Factory& factory = *named[0].factory;
  if (named.size() > 1 || factory.kind != Kind::kExecutor)
    return BadUsage(Quote(text), " is not an executor");
  auto executor = std::get<Factory::MakeExecutor>(factory.make)(*named[0].config);
  AGGREX_TRY(At(executor.status(), factory.name));
  return executor;
}

}  // namespace aggrex
