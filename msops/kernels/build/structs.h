// Describes a parameter struct as data, which structs.py reads from the compiled file.
// structs.py adds the names to look for. NVRTC has no standard library, so this uses none.

namespace msops_layout {

struct Missing {};

// NumPy's letter for a number, 'p' for a pointer, 'V' for anything else and 0 for no such field.
template <class T>
constexpr unsigned kind = __is_enum(T) ? 'i' : 'V';
template <class T>
constexpr unsigned kind<T*> = 'p';
#define MSOPS_KIND(Type, letter) \
  template <>                    \
  [[maybe_unused]] constexpr unsigned kind<Type> = letter
MSOPS_KIND(Missing, 0);
MSOPS_KIND(bool, 'b');
MSOPS_KIND(signed char, 'i');
MSOPS_KIND(short, 'i');
MSOPS_KIND(int, 'i');
MSOPS_KIND(long, 'i');
MSOPS_KIND(long long, 'i');
MSOPS_KIND(unsigned char, 'u');
MSOPS_KIND(unsigned short, 'u');
MSOPS_KIND(unsigned, 'u');
MSOPS_KIND(unsigned long, 'u');
MSOPS_KIND(unsigned long long, 'u');
MSOPS_KIND(float, 'f');
MSOPS_KIND(double, 'f');
#undef MSOPS_KIND

// T without its const and its array bounds.
template <class T>
struct Plain {
  using Type = T;
};
template <class T>
struct Plain<const T> : Plain<T> {};
template <class T, decltype(sizeof 0) N>
struct Plain<T[N]> : Plain<T> {};
template <class T, decltype(sizeof 0) N>
struct Plain<const T[N]> : Plain<T> {};

// The kind and the size of the number that T points to, or 0.
template <class T>
constexpr unsigned number = kind<T> << 8 | sizeof(T);
template <class T, bool = kind<T> != 'V'>
constexpr unsigned number_or_zero = 0;
template <class T>
constexpr unsigned number_or_zero<T, true> = number<T>;
template <class T>
constexpr unsigned pointee = 0;
template <class T>
constexpr unsigned pointee<T*> = number_or_zero<typename Plain<T>::Type>;

template <class Member, unsigned Offset>
struct Field {
  using Item = typename Plain<Member>::Type;
  static constexpr unsigned offset = Offset, size = sizeof(Member);
};

// Is void for a pointer to a member, so that a static constant is not taken for a field.
template <class Pointer>
struct IfMember {};
template <class Member, class Struct>
struct IfMember<Member Struct::*> {
  using Type = void;
};

// Defines field_<name><T>, which is Missing unless T has that field.
#define MSOPS_LAYOUT_NAME(name)                                                  \
  template <class T, class = void>                                               \
  struct field_##name : Field<Missing, 0> {};                                    \
  template <class T>                                                             \
  struct field_##name<T, decltype(typename IfMember<decltype(&T::name)>::Type(), \
                                  void(sizeof(decltype(T::name))))>              \
      : Field<decltype(T::name), MSOPS_OFFSET_OF(T, name)> {};

#if defined(__CUDACC_RTC__) && !defined(MSOPS_SIMULATOR)
#define MSOPS_OFFSET_OF(T, name) unsigned(__INTADDR__(&static_cast<T*>(nullptr)->name))
#else
#define MSOPS_OFFSET_OF(T, name) __builtin_offsetof(T, name)
#endif

// Defines exceeds_<count><T>: whether T takes these initializers, which are one too many, or has
// fields in a base class, where they cannot be counted.
#define MSOPS_LAYOUT_COUNT(count, ...)                       \
  template <class T, class = void>                           \
  constexpr bool exceeds_##count = !__is_standard_layout(T); \
  template <class T>                                         \
  constexpr bool exceeds_##count<T, decltype(void(T{__VA_ARGS__}))> = true;

// The words of one `_Found` in structs.py.
#define MSOPS_LAYOUT_ROW(F, exceeds)                                                               \
  F::offset, F::size, sizeof(typename F::Item), kind<typename F::Item>, pointee<typename F::Item>, \
      exceeds

}  // namespace msops_layout
