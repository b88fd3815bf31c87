// What the functions of ir/special/ need in a GPU kernel.
#ifndef NAN
#define NAN f64_from_bits(0x7ff8000000000000)
#define INFINITY f64_from_bits(0x7ff0000000000000)
#endif
#define SPECIAL template <int = 0> __device__ __noinline__
#define special_lgamma lgamma

#define SPECIAL_OF_1(name, R) UNARY(name, R, name(a))
#define SPECIAL_OF_2(name, R) BINARY(name, R, name(a, b))
