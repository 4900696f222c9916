// The arithmetic of one element, to the bit as `ringlab_reduce::Reducer` has it. Whoever includes this defines INLINE and
// the integer types first, so the host's compiler can build it too. Products must not be fused with sums.
#pragma once

enum Op : u32 { SUM, PROD, MAX, MIN };

template <class To, class From>
INLINE To reinterpret(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Sums and products wrap round. `Value` is `Element`, with a sign or without.
template <class Element, class Value>
struct Integer {
  typedef Element Bits;

  static INLINE Bits combine(Op op, Bits left, Bits right) {
    if (op == SUM) return left + right;
    if (op == PROD) return left * right;
    return ((Value)left < (Value)right) == (op == MIN) ? left : right;
  }

  static INLINE Bits divide(Bits total, u64 ranks) {
    bool is_negative = (Value)total < (Value)1 && total != 0;
    Bits magnitude = is_negative ? 0 - total : total;
    Bits quotient = ranks > magnitude ? 0 : magnitude / (Bits)ranks;
    return is_negative ? 0 - quotient : quotient;
  }
};

// A float that the hardware computes in.
template <class Element, class Value>
struct Native {
  typedef Element Bits;
  typedef Value Wide;
  static constexpr Bits NOT_A_NUMBER = (Bits)-1 >> 1;
  static INLINE Wide widen(Bits bits) { return reinterpret<Wide>(bits); }
  static INLINE Bits narrow(Wide value) { return reinterpret<Bits>(value); }
};

// A float that is computed as a `float`, which has enough digits for the second rounding to do no harm. `LARGEST` is the
// code of its largest finite value, and `CEILING` that of whatever is larger still. In FNUZ, the code of -0 is the NaN.
template <class Element, int FRACTION_BITS, int BIAS, u32 LARGEST, u32 CEILING, bool HAS_INFINITY, bool IS_FNUZ = false>
struct Narrow {
  typedef Element Bits;
  typedef float Wide;
  enum : u32 { DROPPED = 23 - FRACTION_BITS, SIGN = 1u << (8 * sizeof(Bits) - 1), SIGN_SHIFT = 32 - 8 * sizeof(Bits) };
  static constexpr Bits NOT_A_NUMBER = SIGN - !IS_FNUZ;

  static INLINE float power_of_two(int exponent) { return reinterpret<float>((u32)(127 + exponent) << 23); }

  static INLINE float widen(Bits bits) {
    u32 magnitude = bits & (SIGN - 1);
    u32 wide = reinterpret<u32>(reinterpret<float>(magnitude << DROPPED) * power_of_two(127 - BIAS));
    if (IS_FNUZ ? bits == SIGN : magnitude > LARGEST) wide = HAS_INFINITY && magnitude == LARGEST + 1 ? 0x7f800000 : 0x7fffffff;
    return reinterpret<float>(wide | (u32)(bits & SIGN) << SIGN_SHIFT);
  }

  // Rounds to nearest even. It is not given a NaN.
  static INLINE Bits narrow(float value) {
    u32 wide = reinterpret<u32>(value), magnitude = wide & 0x7fffffff, code;
    if (magnitude < (128u - BIAS) << 23) {
      // The last place of this sum is that of the subnormals, so adding rounds.
      float offset = power_of_two(1 - BIAS + (int)DROPPED);
      code = reinterpret<u32>(reinterpret<float>(magnitude) + offset) - reinterpret<u32>(offset);
    } else {
      u32 half = (1u << (DROPPED - 1)) - 1 + (magnitude >> DROPPED & 1);
      code = (magnitude - ((127u - BIAS) << 23) + half) >> DROPPED;
    }
    if (IS_FNUZ && code == 0) return 0;
    return (code > LARGEST ? CEILING : code) | (wide >> SIGN_SHIFT & SIGN);
  }
};

template <class Format>
struct Float {
  typedef typename Format::Bits Bits;
  typedef typename Format::Wide Wide;

  static INLINE Bits combine(Op op, Bits left, Bits right) {
    const Bits sign = (Bits)1 << (8 * sizeof(Bits) - 1);
    Wide a = Format::widen(left), b = Format::widen(right), result;
    if (op == SUM) result = a + b;
    else if (op == PROD) result = a * b;
    else if (a != a || b != b) result = a != a ? b : a;
    // Equal numbers differ only if they are the two zeros.
    else result = (a == b ? (left & sign) != 0 : a < b) == (op == MIN) ? a : b;
    return result != result ? Format::NOT_A_NUMBER : Format::narrow(result);
  }

  // An average of floats multiplies first instead.
  static INLINE Bits divide(Bits total, u64) { return total; }
};

#define FOR_EACH_TYPE(apply)                                        \
  apply(int8, Integer<u8, signed char>)                             \
  apply(uint8, Integer<u8, u8>)                                     \
  apply(int32, Integer<u32, int>)                                   \
  apply(uint32, Integer<u32, u32>)                                  \
  apply(int64, Integer<u64, long long>)                             \
  apply(uint64, Integer<u64, u64>)                                  \
  apply(float16, Float<Narrow<u16, 10, 15, 0x7bff, 0x7c00, true>>)  \
  apply(float32, Float<Native<u32, float>>)                         \
  apply(float64, Float<Native<u64, double>>)                        \
  apply(bfloat16, Float<Narrow<u16, 7, 127, 0x7f7f, 0x7f80, true>>) \
  apply(float8e4m3, Float<Narrow<u8, 3, 7, 0x7e, 0x7e, false>>)     \
  apply(float8e5m2, Float<Narrow<u8, 2, 15, 0x7b, 0x7b, true>>)     \
  apply(float8e4m3fnuz, Float<Narrow<u8, 3, 8, 0x7f, 0x7f, false, true>>) \
  apply(float8e5m2fnuz, Float<Narrow<u8, 2, 16, 0x7f, 0x7f, false, true>>)
