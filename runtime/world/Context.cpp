//===- Context.cpp - Where kernels are launched ---------------------------===//

#include "runtime/world/Context.h"
#include "runtime/world/Job.h"

#include <algorithm>
#include <cstdio>

namespace symtile {

static std::atomic<void (*)(const std::string &)> printer =
    +[](const std::string &lines) { std::fputs(lines.c_str(), stdout); };

void setPrinter(void (*print)(const std::string &)) { printer = print; }

static uint64_t toNanoseconds(Seconds timeout) {
  if (!(timeout.count() > 0))
    throw Error(ErrorKind::Usage,
                "timeout must be a positive number of seconds, not ",
                timeout.count());
  // Thirty years stand in for infinity.
  return static_cast<uint64_t>(std::min(timeout.count(), 1e9) * 1e9);
}

Context::Context(std::string target, Device &device, Seconds timeout)
    : target(std::move(target)), device(device), timeout(timeout),
      state(std::make_unique<abi::State>()),
      reports(device.allocateHost(sizeof(abi::Mailbox))),
      stateMemory(device.allocate(sizeof(abi::State))),
      pool(std::make_shared<LocalPool>(device)) {
  state->worldSize = 1;
  state->timeoutNanoseconds = toNanoseconds(timeout);
  state->mailbox = reports.address();
  state->mapped[0] = 1;
  tracer = Tracer::start(device, *state, stateMemory);
  // Not on the default stream, which cannot be used while a graph is recorded.
  std::shared_ptr<void> scratch = device.acquireStream();
  copyNow(stateAddress(), reinterpret_cast<uint64_t>(state.get()),
          sizeof(abi::State), scratch.get());
}

void Context::upload(size_t offset, size_t bytes) {
  copyNow(stateAddress() + offset,
          reinterpret_cast<uint64_t>(state.get()) + offset, bytes, stream());
}

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

const Kernel &Context::load(const CodeObject &code) {
  return device.load(code);
}

void Context::launch(const Kernel &kernel, Grid grid,
                     const Parameters &parameters, Stream stream) {
  const CodeObject &code = kernel.code;
  if (code.communicates)
    lastToCommunicate.store(&kernel, std::memory_order_release);
  report();
  if (code.communicates && !isWorld())
    throw Error(ErrorKind::Usage, code.name,
                " communicates, so it needs a world: launch it inside "
                "symtile.spawn, or after symtile.init");
  double blocks = static_cast<double>(grid[0]) * grid[1] * grid[2];
  if (blocks == 0)
    return;
  if (blocks > 0x1p62)
    throw Error(ErrorKind::Usage, "the grid of ", code.name, " has ", blocks,
                " blocks, which is too many");
  if (code.waits &&
      static_cast<uint64_t>(blocks) > kernel.residentBlocks(sharers))
    throw Error(ErrorKind::Usage, "the blocks of ", code.name,
                " may wait for each other, so all must be resident, but the "
                "grid has ",
                static_cast<uint64_t>(blocks), " and this rank's budget is ",
                kernel.residentBlocks(sharers),
                "; launch fewer blocks and loop in the kernel");
  if (stream != this->stream())
    noteStream(stream);
  TracedSpan span(tracer.get(), Tracer::Launch, code.name,
                  static_cast<uint64_t>(blocks));
  submit(kernel, {grid, parameters, stream, sharers, reports.abortWord()});
}

void Context::submit(const Kernel &kernel, const Launch &launch) {
  kernel.launch(launch);
}

void Context::noteStream(Stream stream) {
  if (device.captureId(stream))
    return;
  std::scoped_lock lock(streamsMutex);
  if (std::ranges::find(otherStreams, stream) == otherStreams.end())
    otherStreams.push_back(stream);
}

//===----------------------------------------------------------------------===//
// Waiting and reporting
//===----------------------------------------------------------------------===//

void Context::waitFor(Stream stream) {
  if (device.captureId(stream))
    return;
  for (Backoff backoff; !device.isIdle(stream); backoff.pause())
    flushPrints();
}

void Context::waitForLaunches() {
  std::vector<Stream> streams;
  {
    std::scoped_lock lock(streamsMutex);
    streams = otherStreams;
  }
  for (Stream other : streams) {
    waitFor(other);
    std::scoped_lock lock(streamsMutex);
    std::erase(otherStreams, other);
  }
  waitFor(stream());
}

static void refuseCapture(Device &device, Stream stream) {
  if (device.captureId(stream))
    throw Error(ErrorKind::Usage,
                "this call waits for the GPU, so it cannot be made while a "
                "graph is being captured");
}

void Context::synchronize(Stream stream) {
  refuseCapture(device, stream);
  TracedSpan span(tracer.get(), Tracer::Synchronize, "synchronize");
  if (stream != this->stream())
    waitFor(stream);
  waitForLaunches();
  finishLaunches();
  if (checker)
    checker->noteSynchronized();
  report();
  throwMisuse();
}

void Context::flushPrints() {
  if (!reports.hasNews())
    return;
  if (std::string lines = reports.takePrints(); !lines.empty())
    printer.load()(lines);
}

void Context::throwMisuse() {
  if (!reports.hasNews())
    return;
  if (std::optional<Error> misuse = reports.takeMisuse())
    throw Error(*misuse);
}

static constexpr const char *SharingAdvice =
    ". These ranks share a GPU, where waiting blocks can leave no room for a "
    "late rank's kernels: if so, put a barrier before the kernel that waits";

Error Context::describeFault(const abi::Record &fault,
                             const std::string &aboutPeers) const {
  std::string text = formatRecord(fault);
  std::string where = concat(" (", name(), ", pid (", fault.block[0], ", ",
                             fault.block[1], ", ", fault.block[2], "))");
  if (fault.kind == abi::RecordKind::Assert)
    return Error(ErrorKind::Check, text, where);
  if (fault.kind == abi::RecordKind::BadPeer)
    return Error(checker ? ErrorKind::Check : ErrorKind::Usage, text, where);
  return Error(ErrorKind::Peer, name(), " timed out after ", timeout.count(),
               " s: ", text, aboutPeers, TimeoutAdvice,
               unitShare() ? SharingAdvice : "");
}

void Context::report() {
  if (!reports.hasNews())
    return;
  flushPrints();
  const abi::Record *fault = reports.fault();
  if (fault || *reports.abortWord()) {
    // With no peers to mislead, later launches may start afresh.
    waitForLaunches();
    flushPrints();
    std::optional<Error> error;
    if (fault)
      error = describeFault(*fault, "");
    upload(offsetof(abi::State, failed), sizeof(state->failed));
    reports.forgetFault();
    if (error)
      throw Error(*error);
  }
  throwMisuse();
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

void Context::copyNow(uint64_t to, uint64_t from, uint64_t bytes,
                      Stream stream) {
  refuseCapture(device, stream);
  // A copy of pageable memory may wait inside the driver, holding its locks.
  device.wait(stream);
  device.copy(to, from, bytes, stream);
  // Not to be interrupted: the copy may still be using the caller's memory.
  while (!device.isIdle(stream))
    relax();
}

void Context::fillNow(uint64_t to, uint64_t bytes, std::string_view element,
                      Stream stream) {
  if (element.find_first_not_of(element[0]) == std::string_view::npos) {
    device.fill(to, element[0], bytes, stream);
  } else {
    std::string seed(element);
    while (seed.size() < std::min<uint64_t>(bytes, 1 << 16))
      seed += seed;
    uint64_t done = std::min<uint64_t>(bytes, seed.size());
    copyNow(to, reinterpret_cast<uint64_t>(seed.data()), done, stream);
    for (; done < bytes; done *= 2)
      device.copy(to + done, to, std::min(done, bytes - done), stream);
  }
  device.wait(stream);
}

} // namespace symtile
