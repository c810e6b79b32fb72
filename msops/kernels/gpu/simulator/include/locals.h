// Moves a local variable to where the runtime knows its bounds. locals.py adds the uses.
#pragma once

#pragma GCC visibility push(default)
extern "C" {
void* msops_sim_push_local(const volatile void* declared, decltype(sizeof 0) size, const char* name,
                           bool has_value);
void msops_sim_pop_local();
}
#pragma GCC visibility pop

namespace msops_sim {

// A variable that has a constructor stays where it is.
template <class T>
class Local {
 public:
  __attribute__((always_inline)) Local(T& declared, const char* name, bool has_value)
      : moved_(__is_trivial(T) ? msops_sim_push_local(&declared, sizeof(T), name, has_value)
                               : nullptr) {}

  __attribute__((always_inline)) ~Local() {
    if (moved_) msops_sim_pop_local();
  }

  __attribute__((always_inline)) T& or_else(T& declared) const {
    return moved_ ? *static_cast<T*>(moved_) : declared;
  }

 private:
  void* moved_;
};

}  // namespace msops_sim

#define MSOPS_SIM_LOCAL(name, has_value)                                        \
  const msops_sim::Local<decltype(msops_sim_was_##name)> msops_sim_home_##name( \
      msops_sim_was_##name, "the local variable '" #name "'", has_value);       \
  auto& name = msops_sim_home_##name.or_else(msops_sim_was_##name);
