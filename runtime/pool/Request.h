//===- Request.h - What is asked of a pool ----------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_POOL_REQUEST_H
#define SYMTILE_RUNTIME_POOL_REQUEST_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace symtile::pool {

/// The BLAKE2b-256 of what the user calls an entry. So a key costs the same
/// whatever its length, and nobody can choose two that collide.
struct Key {
  static Key of(std::string_view name);
  std::string_view text() const { return {bytes.data(), bytes.size()}; }
  auto operator<=>(const Key &) const = default;

  std::array<char, 32> bytes = {};
};

/// What tells one value of a key from another.
struct Signature {
  bool operator==(const Signature &) const = default;

  uint64_t bytes = 0;
  uint64_t checksum = 0;
  /// Of the elements: DLPack's code times 256, plus their bits.
  uint32_t type = 0;
};

enum class Source : uint8_t { None, Dram, Ssd, Peer };

/// One value to put or get, in host memory.
struct Request {
  /// Whether a get may be answered with this value.
  bool accepts(const Signature &stored) const {
    return stored.type == value.type && stored.bytes == value.bytes &&
           (!knowsChecksum || stored.checksum == value.checksum);
  }
  bool succeeded() const { return source != Source::None; }

  Key key;
  std::byte *data = nullptr;
  /// A put or a get that succeeds fills in the checksum.
  Signature value;
  bool knowsChecksum = false;
  /// Where the value came from, or went.
  Source source = Source::None;
};

} // namespace symtile::pool

#endif // SYMTILE_RUNTIME_POOL_REQUEST_H
