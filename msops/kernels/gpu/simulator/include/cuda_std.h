// The headers of <cuda/std/...> that standard.cuh covers.
#pragma once

#include "special_functions.h"
#include "../../include/standard.cuh"

namespace cuda {
namespace std = ::std;
}
