//===- World.cpp - Setting up and closing a world -------------------------===//

#include "runtime/world/World.h"
#include "runtime/driver/Drivers.h"

#include <algorithm>

namespace symtile {

using abi::ReservedBytes;

static constexpr uint64_t MaxHeapBytes = uint64_t(1) << 46;

/// Splits "head\0rest", leaving the rest.
static std::string takeField(std::string &value) {
  size_t end = value.find('\0');
  std::string head = value.substr(0, end);
  value.erase(0, end + 1);
  return head;
}

/// Takes the first field of every value, and throws unless they are alike.
static void requireAlike(std::vector<std::string> &values,
                         const std::string &about) {
  std::string first = takeField(values[0]);
  for (size_t rank = 1; rank < values.size(); ++rank)
    if (std::string other = takeField(values[rank]); other != first)
      throw Error(ErrorKind::Peer, "ranks disagree on ", about, ": rank 0 has ",
                  first, ", but rank ", rank, " has ", other);
}

std::vector<std::string> World::allGather(const std::string &operation,
                                          const std::string &value) {
  requireOpen();
  if (job->hasFailed() || reports.fault())
    reportDuring(
        concat("collective number ", collectives + 1, ", ", operation));
  lastToCommunicate = nullptr;
  if (turnstile)
    turnstile->enterCollective(rank());
  if (checker)
    checker->noteMeeting(operation);
  TracedSpan span(tracer.get(), Tracer::Meeting, operation);
  std::string number = concat("collective number ", ++collectives);
  std::vector<std::string> values =
      job->allGather(rank(), operation + '\0' + value, timeout,
                     concat(number, ", ", operation));
  requireAlike(values, number);
  return values;
}

//===----------------------------------------------------------------------===//
// Setting up
//===----------------------------------------------------------------------===//

static Device &chooseDevice(const Roster &roster, int rank,
                            const WorldOptions &options) {
  if (rank < 0 || rank >= roster.size())
    throw Error(ErrorKind::Usage, "rank ", rank, " is outside a world of ",
                roster.size());
  std::vector<int> beside = roster.sharing(&Roster::Entry::machine, rank);
  auto turn = std::ranges::find(beside, rank) - beside.begin();
  Device &device =
      openDevice(options.target,
                 options.device.value_or(turn % countDevices(options.target)));
  device.freeSetAside();
  return device;
}

World::World(std::shared_ptr<Job> job, int rank, const WorldOptions &options)
    : Context(options.target, chooseDevice(job->roster, rank, options),
              options.timeout),
      job(std::move(job)), holdOnFrees(device.holdFrees()),
      networkOptions(options.network) {
  state->rank = rank;
  state->worldSize = this->job->size();
  monitor = std::make_unique<Monitor>(*this->job, rank, [this] { watch(); });
  try {
    if (this->job->hasThreads() && size() > 1)
      ownStream = device.acquireStream();
    agree(options);
    openArena(abi::Uncached);
    state->barrierSignals = state->arenaBase[abi::Uncached];
    fillNow(state->barrierSignals, ReservedBytes, std::string(1, 0), stream());
    int group = options.mappedGroup > 0 ? options.mappedGroup : size();
    for (int peer = 0; peer < size(); ++peer) {
      state->mapped[peer] =
          peer / group == rank / group && nodeOf(peer) == nodeOf(rank);
      if (!state->mapped[peer])
        state->peerOffset[abi::Uncached][peer] = 0;
    }
    servesPeers =
        this->job->spansNodes() || (group < size() && networkOptions.backend);
    if (group < size() || servesPeers) {
      ring = device.allocateHost(sizeof(abi::Ring));
      state->ring = ring->address;
      startProxy();
    }
    upload(0, sizeof(abi::State));
    if (options.check)
      startChecker(*options.check);
    setUp("");
    this->job->setTimeout(timeout);
  } catch (const std::exception &error) {
    fail(concat(name(), " could not start: ", error.what()));
    shutDown();
    letGo();
    throw;
  }
}

std::vector<std::string> World::setUp(const std::string &value) {
  TracedSpan span(tracer.get(), Tracer::Meeting, "set-up");
  return job->allGather(rank(), value, std::max(timeout, MinSetUpTimeout),
                        "the world's set-up");
}

void World::agree(const WorldOptions &options) {
  if (options.heapBytes &&
      (*options.heapBytes == 0 || *options.heapBytes > MaxHeapBytes))
    throw Error(ErrorKind::Usage, "heap_bytes must be from 1 to ", MaxHeapBytes,
                ", not ", *options.heapBytes);
  std::string heap = options.heapBytes ? concat(*options.heapBytes) : "default";
  std::vector<std::string> all =
      setUp(concat(target, '\0', heap, '\0', options.mappedGroup, '\0',
                   networkOptions.backendName(), '\0',
                   check::describe(options.check), '\0', device.identity(),
                   '\0', device.ordinal, '\0', getpid(), '-', Tracer::now()));
  if (tracer)
    tracer->job = all[0].substr(all[0].rfind('\0') + 1);
  for (const char *setting :
       {"the target", "heap_bytes", "proxy", "SYMTILE_NETWORK", "check"})
    requireAlike(all, setting);

  sharers = 0;
  std::string identity = device.identity();
  for (int near : job->roster.sharing(&Roster::Entry::machine, rank())) {
    std::string &peer = all[near];
    std::string peerIdentity = takeField(peer);
    if (!job->hasThreads()) {
      sharers += peerIdentity == identity;
      continue;
    }
    Device &other = openDevice(target, std::stoi(peer));
    sharers += &other == &device;
    device.enableAccessTo(other);
  }
  if (job->hasThreads() && !device.isHost()) {
    turnstile = &job->turnstile();
    turnstile->sit(rank(), device, stream(), timeout,
                   [&job = *job] { return job.hasFailed(); });
  }

  // Every rank measures before any allocates.
  capacity = MaxHeapBytes;
  for (const std::string &offer : setUp(concat(
           options.heapBytes ? roundUp(*options.heapBytes, Heap::Alignment)
                             : device.defaultHeapBytes(sharers))))
    capacity = std::min<uint64_t>(capacity, std::stoull(offer));
}

void World::openArena(abi::Arena arena) {
  uint64_t bytes = roundUp(ReservedBytes + capacity, HugePageBytes);
  bool inJobFile = device.isHost() && !job->hasThreads();
  std::vector<MemoryRef> all(size());
  std::string refusal;
  try {
    if (inJobFile)
      all = job->mapHostArenas(rank(), arena, bytes);
    else
      all[rank()] = device.allocateArena(bytes, arena);
  } catch (const Error &error) {
    if (error.kind != ErrorKind::OutOfMemory)
      throw;
    refusal = error.what();
  }
  MemoryRef mine = all[rank()];
  std::string handle;
  if (job->hasThreads())
    job->offerArena(rank(), mine);
  else if (mine && !inJobFile)
    handle = device.exportArena(*mine);

  std::vector<std::string> handles = setUp(refusal + '\0' + handle);
  for (int peer = 0; peer < size(); ++peer)
    if (refusal = takeField(handles[peer]); !refusal.empty())
      throw Error(ErrorKind::OutOfMemory, "rank ", peer,
                  " has no room for its symmetric heap: ", refusal,
                  "; lower heap_bytes, which is ", capacity);

  state->arenaBase[arena] = mine->address;
  state->arenaBytes[arena] = bytes;
  for (int peer = 0; peer < size(); ++peer) {
    if (nodeOf(peer) != nodeOf(rank())) {
      all[peer] = std::make_shared<Memory>(0, 0, [] {});
      continue;
    }
    if (!all[peer])
      all[peer] = job->hasThreads() ? job->offeredArena(peer)
                                    : device.importArena(handles[peer], bytes);
    if (!usesProxy() || state->mapped[peer])
      state->peerOffset[arena][peer] =
          static_cast<int64_t>(all[peer]->address - mine->address);
  }
  arenas[arena] = std::move(all);
  heaps[arena] = Heap(ReservedBytes, ReservedBytes + capacity);
}

std::unique_ptr<Transport> World::joinNetwork() {
  std::vector<int> peers;
  for (int peer = 0; peer < size(); ++peer)
    if (!state->mapped[peer])
      peers.push_back(peer);
  std::unique_ptr<NetworkTransport> joined = makeNetworkTransport(
      {.rank = rank(),
       .device = device,
       .ring = ring,
       .heap = arenas[abi::Uncached][rank()],
       .peers = peers,
       .options = networkOptions,
       .address = job->hostOf(rank()),
       .timeout = timeout,
       .allGather = [this](const std::string &value) { return setUp(value); },
       .awaitedPeer = &awaitedPeer});
  network = joined.get();
  return joined;
}

void World::startProxy() {
  proxy.reset();
  proxy = std::make_unique<Proxy>(
      *ring->as<abi::Ring>(),
      servesPeers
          ? joinNetwork()
          : createMappedTransport(device, *ring->as<abi::Ring>(), arenas),
      [this](const std::string &why) { fail(concat(name(), ": ", why)); },
      tracer.get());
}

//===----------------------------------------------------------------------===//
// Closing
//===----------------------------------------------------------------------===//

void World::shutDown() {
  closed = true;
  binding.end();
  if (checker)
    checker->noteLeaving();
  checker.reset();
  if (turnstile)
    turnstile->leave(rank());
  if (!servesPeers)
    proxy.reset();
  if (tracer)
    tracer->finish();
  monitor.reset();
  holdOnFrees.reset();
}

void World::letGo() {
  proxy.reset();
  arenas = {};
  job->disconnect();
}

void World::finishKernels() {
  try {
    waitForLaunches();
    finishLaunches();
  } catch (const std::exception &error) {
    fail(concat(name(), " could not finish its kernels: ", error.what()));
    shutDown();
    throw;
  }
  // Peers must hear of a fault before they see this rank leave.
  if (reports.fault())
    fail(ownFault().what());
}

Regrouped World::shrink(int atLeast) {
  requireOpen();
  finishKernels();
  flushPrints();
  // By then no rank runs a kernel here, so none needs this one.
  std::shared_ptr<void> closing(nullptr, [this](void *) {
    shutDown();
    letGo();
  });
  return regroup(*job, rank(), timeout, atLeast);
}

void World::close() {
  if (closed)
    return;
  finishKernels();
  shutDown();
  isNeeded();
  flushPrints();
  throwOwnFault();
  if (!job->hasFailed())
    throwMisuse();
}

World::~World() {
  if (closed)
    return;
  reports.abort();
  try {
    waitForLaunches();
  } catch (const std::exception &error) {
    fail(concat(name(), " could not finish its kernels: ", error.what()));
  }
  shutDown();
}

bool World::isNeeded() {
  bool exports = !device.isHost() && !job->hasThreads();
  if (!closed)
    return true;
  if (arenas[abi::Uncached].empty())
    return false;
  if ((exports || servesPeers) && !job->isOver(rank()))
    return true;
  letGo();
  return false;
}

void World::requireOpen() const {
  if (closed)
    throw Error(ErrorKind::Usage, "the world is closed");
}

std::string World::name() const { return concat("rank ", rank()); }

} // namespace symtile
