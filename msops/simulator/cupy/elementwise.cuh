// What the code of an ElementwiseKernel may name: `_ind`, and its raw arguments.
#pragma once

namespace msops_elementwise {

using Size = long long;

template <int Rank>
struct Indexer {
  const Size* sizes;
  Size index[Rank + 1];

  static constexpr int ndim = Rank;
  __device__ const Size* get() const { return index; }

  __device__ Size size() const {
    Size count = 1;
    for (int axis = 0; axis < Rank; ++axis) count *= sizes[axis];
    return count;
  }

  __device__ void set(Size flat) {
    for (int axis = Rank - 1; axis > 0; --axis) {
      index[axis] = flat % sizes[axis];
      flat /= sizes[axis];
    }
    index[0] = flat;
  }
};

// `layout` has the shape, and then the strides in bytes.
template <class T, int Rank>
struct Array {
  T* first;
  const Size* layout;

  static constexpr int ndim = Rank;
  __device__ T* data() const { return first; }
  __device__ const Size* shape() const { return layout; }
  __device__ const Size* strides() const { return layout + Rank; }
  __device__ Size size() const { return Indexer<Rank>{layout}.size(); }

  template <class Int>
  __device__ T& operator[](const Int* index) const {
    Size offset = 0;
    for (int axis = 0; axis < Rank; ++axis) offset += index[axis] * strides()[axis];
    return *(T*)((char*)first + offset);
  }

  __device__ T& operator[](Size flat) const {
    Indexer<Rank> indexer{layout};
    indexer.set(flat);
    return (*this)[indexer.get()];
  }
};

}  // namespace msops_elementwise
