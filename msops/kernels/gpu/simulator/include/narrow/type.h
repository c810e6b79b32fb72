// The type, its pair, their operators and their conversions to and from float. See all.h.

struct NarrowRaw {
  unsigned short x;
};

struct alignas(4) Narrow2Raw {
  unsigned short x, y;
};

struct Narrow {
  unsigned short msops_sim_bits;

  Narrow() = default;
  Narrow(double value) : msops_sim_bits(msops_sim_to_narrow(value, MSOPS_SIM_FORMAT)) {}
  constexpr Narrow(NarrowRaw raw) : msops_sim_bits(raw.x) {}
  operator float() const { return msops_sim_from_narrow(msops_sim_bits, MSOPS_SIM_FORMAT); }
  operator NarrowRaw() const { return {msops_sim_bits}; }
};

struct alignas(4) Narrow2 {
  Narrow x, y;

  Narrow2() = default;
  constexpr Narrow2(Narrow x, Narrow y) : x(x), y(y) {}
  constexpr Narrow2(Narrow2Raw raw) : x(NarrowRaw{raw.x}), y(NarrowRaw{raw.y}) {}
  operator Narrow2Raw() const { return {x.msops_sim_bits, y.msops_sim_bits}; }
};

// A double has so many more bits that rounding twice gives what rounding once would.
#define MSOPS_SIM_OPERATOR(op)                                                           \
  inline Narrow operator op(Narrow a, Narrow b) { return double(float(a)) op float(b); } \
  inline Narrow2 operator op(Narrow2 a, Narrow2 b) { return {a.x op b.x, a.y op b.y}; }  \
  inline Narrow& operator op## = (Narrow & a, Narrow b) { return a = a op b; }           \
  inline Narrow2& operator op## = (Narrow2 & a, Narrow2 b) { return a = a op b; }
MSOPS_SIM_OPERATOR(+)
MSOPS_SIM_OPERATOR(-)
MSOPS_SIM_OPERATOR(*)
MSOPS_SIM_OPERATOR(/)

// Pairs compare true if both halves do, for != as well.
#define MSOPS_SIM_RELATION(op)                                                 \
  inline bool operator op(Narrow a, Narrow b) { return float(a) op float(b); } \
  inline bool operator op(Narrow2 a, Narrow2 b) { return a.x op b.x && a.y op b.y; }
MSOPS_SIM_RELATION(==)
MSOPS_SIM_RELATION(!=)
MSOPS_SIM_RELATION(<)
MSOPS_SIM_RELATION(<=)
MSOPS_SIM_RELATION(>)
MSOPS_SIM_RELATION(>=)

#define MSOPS_SIM_STEP(op, twice, T, one)                 \
  inline T& operator twice(T& a) { return a op## = one; } \
  inline T operator twice(T& a, int) {                    \
    const T old = a;                                      \
    twice a;                                              \
    return old;                                           \
  }
MSOPS_SIM_STEP(+, ++, Narrow, Narrow(1))
MSOPS_SIM_STEP(-, --, Narrow, Narrow(1))
MSOPS_SIM_STEP(+, ++, Narrow2, Narrow2(1, 1))
MSOPS_SIM_STEP(-, --, Narrow2, Narrow2(1, 1))
inline Narrow operator+(Narrow a) { return a; }
inline Narrow2 operator+(Narrow2 a) { return a; }
inline Narrow operator-(Narrow a) { return -float(a); }
inline Narrow2 operator-(Narrow2 a) { return {-a.x, -a.y}; }

inline float MSOPS_SIM_NAME(__, 2float)(Narrow a) { return a; }
inline Narrow MSOPS_SIM_NAME(__float2, )(float a) { return a; }
inline Narrow MSOPS_SIM_NAME(__float2, _rn)(float a) { return a; }
inline Narrow MSOPS_SIM_NAME(__double2, )(double a) { return a; }
inline short MSOPS_SIM_NAME(__, _as_short)(Narrow a) { return a.msops_sim_bits; }
inline unsigned short MSOPS_SIM_NAME(__, _as_ushort)(Narrow a) { return a.msops_sim_bits; }
inline Narrow MSOPS_SIM_NAME(__ushort_as_, )(unsigned short a) { return NarrowRaw{a}; }
inline Narrow MSOPS_SIM_NAME(__short_as_, )(short a) { return msops_sim::bits<Narrow>(a); }

inline float2 MSOPS_SIM_NAME(__, 22float2)(Narrow2 a) { return {a.x, a.y}; }
inline Narrow2 MSOPS_SIM_NAME(__float22, 2_rn)(float2 a) { return {a.x, a.y}; }
inline Narrow2 MSOPS_SIM_NAME(__floats2, 2_rn)(float a, float b) { return {a, b}; }
inline Narrow2 MSOPS_SIM_NAME(__float2, 2_rn)(float a) { return {a, a}; }
inline Narrow2 MSOPS_SIM_NAME(make_, 2)(Narrow a, Narrow b) { return {a, b}; }
inline Narrow2 MSOPS_SIM_NAME(__halves2, 2)(Narrow a, Narrow b) { return {a, b}; }
inline Narrow2 MSOPS_SIM_NAME(__lows2, 2)(Narrow2 a, Narrow2 b) { return {a.x, b.x}; }
inline Narrow2 MSOPS_SIM_NAME(__highs2, 2)(Narrow2 a, Narrow2 b) { return {a.y, b.y}; }
inline Narrow2 MSOPS_SIM_NAME(__low2, 2)(Narrow2 a) { return {a.x, a.x}; }
inline Narrow2 MSOPS_SIM_NAME(__high2, 2)(Narrow2 a) { return {a.y, a.y}; }
inline Narrow MSOPS_SIM_NAME(__low2, )(Narrow2 a) { return a.x; }
inline Narrow MSOPS_SIM_NAME(__high2, )(Narrow2 a) { return a.y; }
inline float __low2float(Narrow2 a) { return a.x; }
inline float __high2float(Narrow2 a) { return a.y; }
inline Narrow2 __lowhigh2highlow(Narrow2 a) { return {a.y, a.x}; }
