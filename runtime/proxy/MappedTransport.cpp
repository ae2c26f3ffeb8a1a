//===- MappedTransport.cpp - Peers that the host has mapped ---------------===//

#include "runtime/proxy/MappedTransport.h"
#include "runtime/Error.h"
#include "runtime/proxy/Transfer.h"

#include <algorithm>
#include <atomic>
#include <bit>

namespace symtile {
namespace {

using proxy::Transfer;

uint64_t addressOf(const void *pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

/// Turns operations into checked transfers between addresses.
class MappedTransport : public Transport {
public:
  explicit MappedTransport(PeerArenas arenas) : arenas(std::move(arenas)) {}

  void put(Remote to, const uint8_t *from, uint64_t bytes,
           bool wholeWords) final {
    copy(resolve(to, bytes), addressOf(from), bytes, wholeWords);
  }

  void get(uint8_t *to, Remote from, uint64_t bytes) final {
    copy(addressOf(to), resolve(from, bytes), bytes, /*wholeWords=*/false);
  }

  void atomic(Remote word, uint32_t bytes, abi::AtomicOp op, uint8_t *operand,
              const uint8_t *compare) final {
    if (!std::has_single_bit(bytes) || bytes > 8 || word.offset % bytes != 0)
      throw Error(ErrorKind::Usage, "a kernel used a misaligned word of ",
                  bytes, " bytes on rank ", word.peer);
    apply({resolve(word, bytes), addressOf(operand), addressOf(compare), bytes,
           op});
  }

private:
  virtual void copy(uint64_t to, uint64_t from, uint32_t bytes,
                    bool wholeWords) = 0;
  virtual void apply(const Transfer &transfer) = 0;

  uint64_t resolve(Remote remote, uint64_t bytes) const {
    const std::vector<MemoryRef> &peers = arenas[remote.arena];
    if (remote.peer >= std::ssize(peers) ||
        remote.offset + bytes > peers[remote.peer]->bytes)
      throw Error(ErrorKind::Usage, "a kernel reached for ", bytes,
                  " bytes outside the symmetric heap of rank ", remote.peer,
                  ", at offset ", remote.offset);
    return peers[remote.peer]->address + remote.offset;
  }

  PeerArenas arenas;
};

class HostTransport final : public MappedTransport {
public:
  using MappedTransport::MappedTransport;

  void fence() override { std::atomic_thread_fence(std::memory_order_acq_rel); }
  void flush() override { std::atomic_thread_fence(std::memory_order_seq_cst); }

private:
  void copy(uint64_t to, uint64_t from, uint32_t bytes,
            bool wholeWords) override {
    if (wholeWords)
      proxy::copyWords({to, from, 0, bytes, {}}, 0, 1);
    else
      std::memcpy(reinterpret_cast<void *>(to),
                  reinterpret_cast<const void *>(from), bytes);
  }

  void apply(const Transfer &transfer) override {
    proxy::applyAtomic(transfer);
  }
};

class GpuTransport final : public MappedTransport {
public:
  GpuTransport(Device &device, PeerArenas arenas)
      : MappedTransport(std::move(arenas)), device(device),
        kernel(loadKernel(device)), stream(device.acquireStream()),
        memory(device.allocateHost(sizeof(Batch))),
        batch(*memory->as<Batch>()) {
    // Whatever a first launch sets up must not wait for a kernel that needs us.
    launch();
  }

  void fence() override {
    if (count > (steps ? batch.ends[steps - 1] : 0))
      batch.ends[steps++] = count;
  }

  void flush() override {
    fence();
    if (steps > 0)
      launch();
  }

private:
  static constexpr uint32_t Capacity = 16384;
  /// Long copies are cut up so that every team has work.
  static constexpr uint32_t PieceBytes = 2048;

  struct Batch {
    Transfer transfers[Capacity];
    uint32_t ends[Capacity];
  };

  static const Kernel &loadKernel(Device &device) {
    std::string_view binary = transferKernelBinary(device.arch);
    if (binary.empty())
      throw Error(ErrorKind::Usage, "this build has no proxy kernel for ",
                  device.arch, "; add it to SYMTILE_GPU_ARCHS");
    return device.load({.symbol = "symtile_transfer",
                        .binary = std::string(binary),
                        .threads = proxy::KernelThreads});
  }

  void launch() {
    Parameters parameters;
    parameters.add(addressOf(batch.transfers));
    parameters.add(addressOf(batch.ends));
    parameters.add(steps);
    kernel.launch({{1, 1, 1}, parameters, stream.get()});
    device.wait(stream.get());
    count = steps = 0;
  }

  void copy(uint64_t to, uint64_t from, uint32_t bytes,
            bool wholeWords) override {
    for (uint32_t at = 0; at < bytes; at += PieceBytes)
      apply({to + at, from + at, 0, std::min(PieceBytes, bytes - at), {}});
  }

  void apply(const Transfer &transfer) override {
    if (count == Capacity)
      flush();
    batch.transfers[count++] = transfer;
  }

  Device &device;
  const Kernel &kernel;
  std::shared_ptr<void> stream;
  MemoryRef memory;
  Batch &batch;
  uint32_t count = 0;
  uint32_t steps = 0;
};

} // namespace

std::unique_ptr<Transport> createMappedTransport(Device &device,
                                                 PeerArenas arenas) {
  if (device.isHost())
    return std::make_unique<HostTransport>(std::move(arenas));
  return std::make_unique<GpuTransport>(device, std::move(arenas));
}

} // namespace symtile
