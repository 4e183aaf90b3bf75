"""Which instruction sets this x86-64 processor runs."""

cdef extern from *:
    bint has "__builtin_cpu_supports" (const char*)
    const char* AVX2 "\"avx2\""
    const char* FMA "\"fma\""
    const char* BMI2 "\"bmi2\""
    const char* AVX512BW "\"avx512bw\""
    const char* AVX512CD "\"avx512cd\""
    const char* AVX512DQ "\"avx512dq\""
    const char* AVX512VL "\"avx512vl\""


def supported_levels():
    if not (has(AVX2) and has(FMA) and has(BMI2)):
        return []
    if not (has(AVX512BW) and has(AVX512CD) and has(AVX512DQ) and has(AVX512VL)):
        return ["avx2"]
    return ["avx2", "avx512"]
