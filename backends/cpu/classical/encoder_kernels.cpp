// Encoders of categories, whose tables are hashed once.
#include <unordered_map>

#include "backends/cpu/kernel_table.h"
#include "ops/common/lookup.h"
#include "ops/ml/encoder.h"
#include "runtime/core/elements.h"

namespace twinrun::cpu {
namespace {

template <class Key>
class KeyTable {
 public:
  explicit KeyTable(const Tensor& keys) {
    for (int64_t position = 0; const Key& key : keys.values<Key>()) positions_[key] = position++;
  }

  /// Negative for what is no key.
  int64_t operator[](const Key& key) const {
    const auto found = positions_.find(key);
    return found != positions_.end() ? found->second : -1;
  }

 private:
  std::unordered_map<Key, int64_t> positions_;
};

template <class Key>
Kernel translator(const Translation& t) {
  const auto compute = [t, table = std::make_shared<const KeyTable<Key>>(t.keys)](std::span<const Value* const> x) {
    Tensor y(t.values.dtype(), x[0]->tensor().shape());
    for (int64_t i = 0; const Key& key : x[0]->tensor().values<Key>()) {
      const int64_t position = (*table)[key];
      copy_elements(y, i++, position < 0 ? t.fallback : t.values, std::max<int64_t>(position, 0));
    }
    return std::vector<Value>{y};
  };
  return {.compute = compute};
}

template <class Key>
Kernel one_hot_encoder(const Tensor& categories) {
  const auto run = [table = std::make_shared<const KeyTable<Key>>(categories),
                    width = categories.size()](const RunContext& r) {
    std::fill_n(r.out(), r.output().size(), 0.0F);
    for (float* row = r.out(); const Key& key : r.input(0).values<Key>()) {
      if (const int64_t position = (*table)[key]; position >= 0) row[position] = 1;
      row += width;
    }
  };
  return {.prepare = [run](const PrepareContext&) { return Prepared{.run = run}; }};
}

constexpr TypeSet kKeys{DType::string, DType::i64};

Offer make_translator(const KernelRequest& request) {
  const DType input = request.type(0).dtype;
  if (!kKeys.contains(input)) return refuse("needs {}", kKeys);
  const Translation translation = translation_of(request, input);
  if (translation.keys.dtype() != input) return refuse("needs keys of its input's type");
  return input == DType::string ? translator<std::string>(translation) : translator<int64_t>(translation);
}

Offer make_one_hot(const KernelRequest& request) {
  const Tensor categories = ListAttribute(request, {"cats_strings", "cats_int64s"}).tensor();
  if (categories.dtype() != request.type(0).dtype || !request.flag_attr("zeros", true))
    return refuse("needs categories of its input's type, and zeros for any other");
  return categories.dtype() == DType::string ? one_hot_encoder<std::string>(categories)
                                             : one_hot_encoder<int64_t>(categories);
}

}  // namespace

void add_encoder_kernels(KernelTable& table) {
  table.add({"LabelEncoder", "CategoryMapper"}, {"encoder.hashed", kNumbers | kString, make_translator});
  table.add({"OneHotEncoder"}, {"encoder.hashed", kFloat32, make_one_hot});
}

}  // namespace twinrun::cpu
