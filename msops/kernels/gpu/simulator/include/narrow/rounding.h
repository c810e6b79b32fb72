// The conversions to and from integers, and those with a directed rounding. See all.h.

#include "../rounding.h"

#define MSOPS_SIM_FROM(T, word, mode, rounding)                                 \
  inline Narrow MSOPS_SIM_NAME(__##word##2, mode)(T a) {                        \
    return NarrowRaw{msops_sim_round_to_narrow(a, MSOPS_SIM_FORMAT, rounding)}; \
  }
#define MSOPS_SIM_TO(T, word, mode, rounding)            \
  inline T MSOPS_SIM_NAME(__, 2##word##mode)(Narrow a) { \
    return msops_sim::to_integer<T>(float(a), rounding); \
  }
#define MSOPS_SIM_BOTH_WAYS(T, word, mode, rounding)  \
  MSOPS_SIM_FROM(T, word, mode, rounding)             \
  MSOPS_SIM_TO(T, word, mode, rounding)               \
  MSOPS_SIM_FROM(unsigned T, u##word, mode, rounding) \
  MSOPS_SIM_TO(unsigned T, u##word, mode, rounding)
#define MSOPS_SIM_INTEGERS(mode, rounding)          \
  MSOPS_SIM_BOTH_WAYS(short, short, mode, rounding) \
  MSOPS_SIM_BOTH_WAYS(int, int, mode, rounding)     \
  MSOPS_SIM_BOTH_WAYS(long long, ll, mode, rounding)

MSOPS_SIM_INTEGERS(_rn, msops_sim::kNearest)
MSOPS_SIM_INTEGERS(_rz, msops_sim::kTowardZero)
MSOPS_SIM_INTEGERS(_rd, msops_sim::kDown)
MSOPS_SIM_INTEGERS(_ru, msops_sim::kUp)
MSOPS_SIM_FROM(float, float, _rz, msops_sim::kTowardZero)
MSOPS_SIM_FROM(float, float, _rd, msops_sim::kDown)
MSOPS_SIM_FROM(float, float, _ru, msops_sim::kUp)
MSOPS_SIM_TO(signed char, char, _rz, msops_sim::kTowardZero)
MSOPS_SIM_TO(unsigned char, uchar, _rz, msops_sim::kTowardZero)
