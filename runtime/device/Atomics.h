//===- Atomics.h - Relaxed read-modify-write --------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DEVICE_ATOMICS_H
#define SYMTILE_RUNTIME_DEVICE_ATOMICS_H

#include "runtime/device/Ordering.h"
#include "runtime/device/Update.h"

namespace symtile::device {

#if defined(__NVPTX__)
#define SYMTILE_ATOM(name, type, builtin, Type)                                  \
  if constexpr (sizeof(T) == 4)                                                  \
    SYMTILE_PTX(                                                                 \
        "atom.relaxed",                                                          \
        ".global." name "." type "32 %0, [%1], %2;", : "=r"(old) : "l"(address), \
        "r"(value));                                                             \
  else                                                                           \
    SYMTILE_PTX(                                                                 \
        "atom.relaxed",                                                          \
        ".global." name "." type "64 %0, [%1], %2;", : "=l"(old) : "l"(address), \
        "l"(value));                                                             \
  return old
#else
#define SYMTILE_ATOM(name, type, builtin, Type)                                \
  return __builtin_bit_cast(                                                   \
      T, SYMTILE_RELAXED(__scoped_atomic_##builtin, at<Type>(address),         \
                         __builtin_bit_cast(Type, value)))
#endif

template <typename T>
SYMTILE_HELPER T compareExchange(uint64_t address, T compare, T value,
                                 bool system) {
  T old = compare;
#if defined(__NVPTX__)
  if constexpr (sizeof(T) == 4)
    SYMTILE_PTX("atom.relaxed",
                ".global.cas.b32 %0, [%1], %2, %3;", : "=r"(old) : "l"(address),
                "r"(compare), "r"(value));
  else
    SYMTILE_PTX("atom.relaxed",
                ".global.cas.b64 %0, [%1], %2, %3;", : "=l"(old) : "l"(address),
                "l"(compare), "l"(value));
#else
  SYMTILE_RELAXED(__scoped_atomic_compare_exchange_n, at<T>(address), &old,
                  value, false, __ATOMIC_RELAXED);
#endif
  return old;
}

/// Retries until the `T` inside an aligned `Container` has been updated.
template <typename Container, typename T>
SYMTILE_HELPER T updateByRetrying(abi::AtomicOp op, uint64_t address, T value,
                                  T compare, bool system) {
  uint64_t start = address & ~uint64_t{sizeof(Container) - 1};
  unsigned shift = (address - start) * 8;
  Container seen = peek(at<Container>(start)), expected = 0;
  do {
    expected = seen;
    auto old = static_cast<T>(seen >> shift);
    Container change = old ^ updated(op, old, value, compare);
    seen =
        compareExchange<Container>(start, seen, seen ^ change << shift, system);
  } while (seen != expected);
  return static_cast<T>(seen >> shift);
}

/// For words of 4 and 8 bytes.
template <typename T>
SYMTILE_HELPER T update(abi::AtomicOp op, uint64_t address, T value, T compare,
                        bool system) {
  using enum abi::AtomicOp;
  using Signed [[maybe_unused]] = typename Word<sizeof(T)>::Signed;
  using Float [[maybe_unused]] = typename Word<sizeof(T)>::Float;
  [[maybe_unused]] T old = 0;
  switch (op) {
  case CompareExchange:
    return compareExchange(address, compare, value, system);
  case Exchange:
    SYMTILE_ATOM("exch", "b", exchange_n, T);
  case Add:
    SYMTILE_ATOM("add", "u", fetch_add, T);
  case And:
    SYMTILE_ATOM("and", "b", fetch_and, T);
  case Or:
    SYMTILE_ATOM("or", "b", fetch_or, T);
  case Xor:
    SYMTILE_ATOM("xor", "b", fetch_xor, T);
  case MinSigned:
    SYMTILE_ATOM("min", "s", fetch_min, Signed);
  case MaxSigned:
    SYMTILE_ATOM("max", "s", fetch_max, Signed);
  case MinUnsigned:
    SYMTILE_ATOM("min", "u", fetch_min, T);
  case MaxUnsigned:
    SYMTILE_ATOM("max", "u", fetch_max, T);
  case AddFloat:
    SYMTILE_ATOM("add", "f", fetch_add, Float);
  default:
    return updateByRetrying<T>(op, address, value, compare, system);
  }
}

#undef SYMTILE_ATOM

/// For the counters in a State, which only this device touches.
template <typename T>
SYMTILE_HELPER T updateLocal(abi::AtomicOp op, SYMTILE_GLOBAL T *word,
                             uint64_t value, uint64_t compare = 0) {
  return update<T>(op, addressOf(word), value, compare, false);
}

} // namespace symtile::device

/// Updates a word of 2, 4 or 8 bytes and returns its old bits.
SYMTILE_ENTRY uint64_t symtile_atomic(uint64_t address, uint32_t bytes,
                                      symtile::abi::AtomicOp op, uint64_t value,
                                      uint64_t compare, uint32_t system) {
  using namespace symtile::device;
  if (bytes == 2)
    return updateByRetrying<uint32_t, uint16_t>(op, address, value, compare,
                                                system);
  if (bytes == 4)
    return update<uint32_t>(op, address, value, compare, system);
  return update<uint64_t>(op, address, value, compare, system);
}

#endif // SYMTILE_RUNTIME_DEVICE_ATOMICS_H
