"""Which of NumPy's names CuPy has, and how it treats each. A test compares them with CuPy's."""

from __future__ import annotations


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Code that used one of these would pass here, and fail on a GPU.
NOT_IN_CUPY = {
    "cupy": _words("""
        False_ ScalarType True_ asmatrix block bmat busday_count busday_offset busdaycalendar bytes_
        char character clongdouble complex256 core ctypeslib datetime64 datetime_as_string
        datetime_data dtypes einsum_path emath errstate f2py flexible float128 frompyfunc fromregex
        geomspace get_include getbufsize geterr geterrcall histogram_bin_edges info insert is_busday
        isnat little_endian longdouble ma matrix matvec memmap nanpercentile nanquantile ndenumerate
        nditer nested_iters object_ polyder polydiv polyint rec recarray record sctypeDict
        setbufsize seterr seterrcall show_runtime spacing str_ strings test timedelta64 typecodes
        unstack vecdot vecmat void
    """),
    "cupy.linalg": _words("""
        diagonal matrix_norm multi_dot outer svdvals tensordot test trace vecdot vector_norm
    """),
    "cupy.fft": _words("test"),
    "cupy.lib.stride_tricks": _words(""),
}
NOT_IN_RANDOM = _words("bytes get_state set_state")
NOT_IN_GENERATOR = _words("""
    bit_generator bytes choice gumbel laplace logistic lognormal multinomial
    multivariate_hypergeometric multivariate_normal negative_binomial noncentral_chisquare
    noncentral_f normal pareto permutation permuted rayleigh shuffle spawn standard_cauchy
    standard_t triangular vonmises wald weibull zipf
""")

# CuPy has these, and the simulated one does not.
MISSING = _words("""
    broadcast c_ flatiter fromDlpack from_dlpack make_aligned_dtype poly1d polynomial r_ show_config
    vectorize
""")
MISSING_ARRAY_ATTRIBUTES = _words("""
    cstruct flat mdspan reduced_view scatter_add scatter_max scatter_min toDlpack
""")
# Older names that CuPy has kept.
ALIASES = {
    "Inf": "inf", "Infinity": "inf", "NAN": "nan", "NaN": "nan", "PINF": "inf", "infty": "inf",
    "alltrue": "all", "cfloat": "complex128", "complex_": "complex128", "cumproduct": "cumprod",
    "float_": "float64", "product": "prod", "round_": "round", "singlecomplex": "complex64",
    "sometrue": "any",
}  # fmt: skip

ARRAY_ATTRIBUTES = _words("dtype flags itemsize nbytes ndim shape size strides")
ARRAY_VIEWS = _words("T imag mT real")
ARRAY_METHODS = _words("""
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy
    cumprod cumsum diagonal dot fill flatten max mean min nonzero partition prod ptp put ravel
    repeat reshape round searchsorted sort squeeze std sum swapaxes take trace transpose var view
""")
ARRAY_READERS = _words("""
    __bool__ __complex__ __float__ __format__ __int__ __repr__ __str__ item tobytes tofile tolist
""")

COMPARE_WHOLE = _words("allclose array_equal array_equiv")  # NumPy gives a bool, and CuPy an array.
TAKE_HOST_ARRAYS = _words("""
    array_split choice diag diagflat einsum full full_like histogram histogram2d histogramdd
    linspace ones_like pad permutation reshape roll split take tile zeros_like
""")
# Any other function's result is in C order, which matters to a kernel that ignores strides.
KEEP_LAYOUT = _words("""
    asfortranarray astype copy full full_like ones ones_like require zeros zeros_like
""")
# An element that was never written may pass through these, or not be looked at.
MOVE_ELEMENTS = ARRAY_VIEWS | _words("""
    array_split as_strided ascontiguousarray asfortranarray assign atleast_1d atleast_2d atleast_3d
    broadcast_arrays broadcast_to compress concatenate copy copyto diagonal expand_dims fill
    fill_diagonal flatten flip full_like iscomplexobj isrealobj isscalar may_share_memory moveaxis
    ndim ones_like place put putmask ravel reshape result_type rollaxis shape shares_memory size
    split squeeze stack swapaxes take take_along_axis transpose tril triu view where zeros_like
""")
