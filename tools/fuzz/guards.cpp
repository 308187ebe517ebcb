#include "tools/fuzz/guards.h"

#include <algorithm>
#include <cstring>

#include "runtime/core/storage.h"
#include "twinrun/error.h"

namespace twinrun::fuzzing {
namespace {

/// As a float of any width, a huge negative number.
constexpr std::byte kPoison{0xfb};
constexpr size_t kGuardBytes = 4 * kAlignment;

class GuardedBytes {
 public:
  explicit GuardedBytes(size_t size) : size_(size), memory_(allocate_bytes(size + 2 * kGuardBytes)) {
    std::fill_n(memory_.get(), size + 2 * kGuardBytes, kPoison);
  }

  std::byte* data() const { return memory_.get() + kGuardBytes; }

  void check(std::string_view kernel, std::string_view what) const {
    const auto is_intact = [](const std::byte* guard) {
      return std::cmp_equal(std::count(guard, guard + kGuardBytes, kPoison), kGuardBytes);
    };
    if (!is_intact(memory_.get())) throw ModelError(message("{} wrote before the start of {}", kernel, what));
    if (!is_intact(data() + size_)) throw ModelError(message("{} wrote past the end of {}", kernel, what));
  }

 private:
  size_t size_;
  std::shared_ptr<std::byte> memory_;
};

class GuardedRun {
 public:
  GuardedRun(std::string kernel, Prepared prepared, const PrepareContext& context)
      : kernel_(std::move(kernel)), prepared_(std::move(prepared)) {
    for (int i = 0; i < context.input_count(); ++i) inputs_.push_back(context.has_input(i) ? slot_count_++ : -1);
    for (int i = 0; i < context.output_count(); ++i) outputs_.push_back(context.has_output(i) ? slot_count_++ : -1);
  }

  void operator()(const RunContext& real) const {
    std::vector<Value> values(slot_count_);
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      if (inputs_[i] >= 0) values[inputs_[i]] = real.input(i);
    }
    std::vector<GuardedBytes> buffers;
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const GuardedBytes& buffer = buffers.emplace_back(outputs_[i] >= 0 ? real.output(i).byte_size() : 0);
      if (outputs_[i] >= 0)
        values[outputs_[i]] = Tensor::borrow(real.output(i).dtype(), real.output(i).shape(), buffer.data());
    }
    if (prepared_.shares_input >= 0) {
      Tensor& shared = values[inputs_[prepared_.shares_input]].tensor();
      std::memcpy(buffers[0].data(), shared.data(), shared.byte_size());
      shared = Tensor::borrow(shared.dtype(), shared.shape(), buffers[0].data());
    }
    const GuardedBytes scratch(prepared_.scratch_bytes);
    prepared_.run(RunContext(values.data(), inputs_.data(), outputs_.data(), scratch.data(), real.outcome()));

    scratch.check(kernel_, "its scratch memory");
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      buffers[i].check(kernel_, message("output {}", i));
      if (outputs_[i] >= 0) copy_contents(real.output(i), values[outputs_[i]].tensor());
    }
  }

 private:
  std::string kernel_;
  Prepared prepared_;
  std::vector<Slot> inputs_, outputs_;
  Slot slot_count_ = 0;
};

}  // namespace

void add_guards(Kernel& kernel) {
  if (!kernel.prepare || kernel.device != nullptr || kernel.appends) return;
  kernel.prepare = [name = kernel.name, prepare = std::move(kernel.prepare)](const PrepareContext& context) {
    Prepared prepared = prepare(context);
    if (prepared.run) prepared.run = GuardedRun(name, prepared, context);
    return prepared;
  };
}

}  // namespace twinrun::fuzzing
