# exp and log without branches or calls, so that loops over them vectorise.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from pgmcore._kernels.common cimport LANES, copy, fill, intp, larger


cdef union Bits:
    double real
    uint64_t whole


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef Bits bits
    bits.real = x
    return bits.whole


cdef inline double from_bits(uint64_t x) noexcept nogil:
    cdef Bits bits
    bits.whole = x
    return bits.real


cdef inline double choose(bint condition, double a, double b) noexcept nogil:
    # `x = a if condition else x` compiles to a branch around a masked store. This does not.
    cdef uint64_t mask = -<uint64_t> condition
    return from_bits((bits_of(a) & mask) | (bits_of(b) & ~mask))


cdef inline double exp_bounded(double x) noexcept nogil:
    # exp(x) for x <= 709.78. Below -708 it is zero, as subnormal results are slow.
    # x = k log 2 + r. Adding 1.5 * 2**52 rounds to k and leaves k in the low bits.
    cdef double rounded = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = rounded - 6755399441055744.0
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    # A Chebyshev fit of 2 exp(r); the scale is then 2**(k - 1), which is always normal.
    # Its even and odd terms are summed apart, which halves the latency.
    cdef double square = r * r
    cdef double odd = 5.020077099102064e-08 * square + 5.511453691999413e-06
    cdef double even = 5.524017689081949e-07 * square + 4.960304259190875e-05
    odd = odd * square + 0.00039682539726107235
    even = even * square + 0.0027777777834427433
    odd = odd * square + 0.016666666666660123
    even = even * square + 0.08333333333324826
    odd = odd * square + 0.33333333333333337
    even = even * square + 1.0000000000000002
    cdef double p = 2.0 + (2.0 * r + square * (odd * r + even))
    p *= from_bits((bits_of(rounded) + 1022) << 52)
    return 0.0 if x < -708.0 else p


cdef inline double exp(double x) noexcept nogil:
    cdef double value = exp_bounded(x)
    return INFINITY if x > 709.782712893384 else value


cdef inline double log(double x) noexcept nogil:
    # log(x) for x >= 0. x = 2**k m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh(s).
    cdef bint subnormal = x < 2.2250738585072014e-308
    cdef uint64_t bits = bits_of(x * (18014398509481984.0 if subnormal else 1.0))
    cdef uint64_t exponent = (bits + 0x00095F619980C433ULL) >> 52
    cdef double m = from_bits(bits - ((exponent - 1023) << 52))
    cdef double k = from_bits(exponent | 0x4330000000000000ULL) - (
        4503599627371573.0 if subnormal else 4503599627371519.0
    )
    cdef double s = (m - 1.0) / (m + 1.0)
    cdef double z = s * s
    cdef double p = 0.14616585424888623
    p = p * z + 0.15331710618210773
    p = p * z + 0.18182889455674947
    p = p * z + 0.22222211130259878
    p = p * z + 0.2857142862600327
    p = p * z + 0.39999999999899444
    p = p * z + 0.666666666666667
    p = k * 0.6931471803691238 + (2.0 * s + (s * z * p + k * 1.9082149292705877e-10))
    p = p if x < INFINITY else x
    return -INFINITY if x == 0.0 else p


cdef inline void exponentiate(
    double* values, intp count, intp n, intp stride, double* shifts, double* totals
) noexcept nogil:
    # Replace each of n columns of `count` logarithms by exp(value - shift), where shift is the
    # column's largest value, and sum it. A column of -inf becomes zeros. n is whole lanes.
    cdef double tops[LANES]
    cdef double sums[LANES]
    cdef double* row
    cdef intp group, k, lane
    for group in range(n // LANES):
        fill(tops, LANES, -1.7976931348623157e308)
        for k in range(count):
            for lane in range(LANES):
                tops[lane] = larger(values[k * stride + group * LANES + lane], tops[lane])
        copy(shifts + group * LANES, tops, LANES)
    for group in range(n // LANES):
        copy(tops, shifts + group * LANES, LANES)
        fill(sums, LANES, 0)
        for k in range(count):
            row = values + k * stride + group * LANES
            for lane in range(LANES):
                row[lane] = exp_bounded(row[lane] - tops[lane])
                sums[lane] += row[lane]
        copy(totals + group * LANES, sums, LANES)


cdef inline void sum_columns(
    const double* values, intp count, intp n, intp stride, double* out
) noexcept nogil:
    cdef intp k, i
    for i in range(n):
        out[i] = values[i]
    for k in range(1, count):
        for i in range(n):
            out[i] += values[k * stride + i]


cdef inline void scale_columns(
    double* values, intp count, intp n, intp stride, const double* factors
) noexcept nogil:
    cdef intp k, i
    for k in range(count):
        for i in range(n):
            values[k * stride + i] *= factors[i]
