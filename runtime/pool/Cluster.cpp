//===- Cluster.cpp - A store that shares its keys with others -------------===//

#include "runtime/pool/Cluster.h"

#include <algorithm>
#include <cstdlib>

using namespace std::chrono_literals;

namespace symtile::pool {

static std::string hostFor(const Index &index) {
  const char *chosen = std::getenv("SYMTILE_INTERFACE");
  return chosen && *chosen ? link::Address::ofInterface(chosen).host()
                           : index.localAddress().host();
}

static std::vector<Key> keysOf(std::span<const Request> requests) {
  std::vector<Key> keys;
  for (const Request &request : requests)
    keys.push_back(request.key);
  return keys;
}

static std::vector<Holding> withoutValues(std::span<const Key> keys) {
  std::vector<Holding> holdings;
  for (const Key &key : keys)
    holdings.push_back({key});
  return holdings;
}

static void refuseIf(bool isIndexSilent) {
  if (isIndexSilent)
    throw Error(ErrorKind::Peer, "the index has stopped answering");
}

template <typename Use>
void Cluster::withIndex(Use use, bool isProbe) {
  Clock::time_point start = Clock::now();
  try {
    refuseIf(isIndexSilent && !isProbe);
    Lock lock(indexMutex);
    refuseIf(isIndexSilent && !isProbe);
    start = Clock::now();
    use();
    isIndexSilent = hasIndexFailed = false;
  } catch (const Error &error) {
    hasIndexFailed = true;
    counters.fail(Count::IndexErrors, error.what());
    // One that refuses at once costs nothing to try again.
    if (bool wasSlow = Clock::now() - start > timeout / 2; wasSlow || isProbe)
      isIndexSilent = wasSlow;
    throw;
  }
}

Cluster::Cluster(Store &store, Counters &counters, const RedisUrl &url,
                 const Options &options)
    : store(store), counters(counters), timeout(options.timeout),
      hasFolder(options.folder.has_value()), index(url, timeout),
      exchange(store, counters, hostFor(index), timeout) {
  while (tend())
    pollInterrupt();
  keeper = std::thread([this] {
    Seconds pause = std::min<Seconds>(100ms, timeout / 4);
    for (bool isBusy = false;;) {
      if (Lock lock(mutex); closing.wait_for(lock, isBusy ? 1ms : pause,
                                             [&] { return isClosing; }))
        return;
      try {
        isBusy = tend();
      } catch (const std::exception &) {
        isBusy = false;
      }
    }
  });
}

Cluster::~Cluster() {
  {
    Lock lock(mutex);
    isClosing = true;
  }
  closing.notify_one();
  keeper.join();
  try {
    withIndex([&] {
      // The index must know of every copy that may come back with the folder.
      while (hasFolder && !unreported.empty())
        reportSome(Index::BatchKeys);
      index.leave();
      std::vector<Holding> held = withoutValues(store.keys());
      if (hasFolder)
        index.shelve(held);
      else
        index.report(held);
      note(store.takeLost());
      index.report(withoutValues(unreported));
    });
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
    // The lease runs out by itself.
  }
}

//===----------------------------------------------------------------------===//
// Keeping the index true
//===----------------------------------------------------------------------===//

void Cluster::note(std::span<const Key> keys) {
  Lock lock(mutex);
  unreported.insert(unreported.end(), keys.begin(), keys.end());
}

void Cluster::reportSome(size_t count) {
  note(store.takeLost());
  std::vector<Holding> holdings;
  Lock lock(mutex);
  for (; holdings.size() < count && !unreported.empty(); unreported.pop_back())
    if (const Key &key = unreported.back(); !beingPut.contains(key))
      holdings.push_back({key, store.describe(key)});
  lock.unlock();
  std::vector<Holding> replaced;
  try {
    replaced = index.report(holdings);
  } catch (const Error &) {
    for (const Holding &holding : holdings)
      note({&holding.key, 1});
    throw;
  }
  lock.lock();
  for (const auto &[key, value] : replaced)
    if (!beingPut.contains(key))
      store.remove(key, value);
}

bool Cluster::tend() {
  withIndex(
      [&] {
        Index::News news = index.renew(exchange.descriptor());
        if (news.mustReportAll) {
          note(store.keys());
          // An index that keeps failing must not make the list grow.
          Lock lock(mutex);
          std::ranges::sort(unreported);
          unreported.erase(std::ranges::unique(unreported).begin(),
                           unreported.end());
        }
        note(news.replaced);
        reportSome(4 * Index::BatchKeys);
      },
      /*isProbe=*/true);
  Lock lock(mutex);
  return !unreported.empty();
}

//===----------------------------------------------------------------------===//
// Operations
//===----------------------------------------------------------------------===//

void Cluster::put(std::span<Request> requests) {
  std::vector<Key> keys = keysOf(requests);
  // A put that is bound to fail must not replace or evict anything.
  try {
    if (hasIndexFailed && !keys.empty())
      withIndex([&] { index.find({keys.data(), 1}); });
  } catch (const Error &) {
    return;
  }
  {
    Lock lock(mutex);
    beingPut.insert(keys.begin(), keys.end());
  }
  bool isPublished = false;
  std::exception_ptr failure;
  try {
    for (Request &request : requests)
      store.put(request);
    withIndex([&] {
      // What is there now, which may be another thread's later value. If the
      // new one has been evicted, a get may have brought the old one back.
      std::vector<Holding> holdings, gone;
      for (const Request &request : requests) {
        std::optional<Signature> value = store.describeOwn(request.key);
        // An evicted value is still the key's, and other pools may have it.
        if (!value && request.succeeded()) {
          value = request.value;
          gone.push_back({request.key});
        }
        holdings.push_back({request.key, value});
      }
      index.set(holdings);
      isPublished = true;
      // So that `exists` stops promising what these have evicted.
      index.report(gone);
      reportSome(Index::BatchKeys);
    });
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): undone below
  } catch (...) {
    failure = std::current_exception();
  }

  Lock lock(mutex);
  for (Request &request : requests) {
    beingPut.erase(beingPut.find(request.key));
    if (!isPublished && request.succeeded())
      store.remove(request.key);
    if (!isPublished)
      request.source = Source::None;
    // Reports have passed over this key meanwhile.
    if (!request.succeeded() || !store.describe(request.key))
      unreported.push_back(request.key);
  }
  if (failure)
    std::rethrow_exception(failure);
}

std::vector<Location> Cluster::locate(std::span<const Key> keys) {
  std::vector<Location> locations;
  try {
    withIndex([&] { locations = index.find(keys); });
  } catch (const Error &) {
    locations.resize(keys.size());
  }
  return locations;
}

void Cluster::fetch(std::span<Request> requests,
                    std::span<Location> locations) {
  // Holders that die together must not each cost a timeout. So after a slow
  // one, only those that still have their leases are asked.
  std::optional<std::set<std::string>> alive;
  for (;;) {
    std::map<std::string, std::vector<Request *>> byHolder;
    for (size_t at = 0; at < requests.size(); ++at) {
      std::vector<std::string> &holders = locations[at].holders;
      if (requests[at].succeeded() || holders.empty())
        continue;
      // By key, so that the holders of a prefix share the work.
      auto chosen = holders.begin() +
                    uint8_t(requests[at].key.bytes.back()) % holders.size();
      byHolder[*chosen].push_back(&requests[at]);
      holders.erase(chosen);
    }
    if (byHolder.empty())
      return;
    for (const auto &[holder, wanted] : byHolder) {
      if (alive && !alive->contains(holder))
        continue;
      Clock::time_point start = Clock::now();
      exchange.fetch(holder, wanted);
      if (Clock::now() - start < timeout / 2)
        continue;
      alive.emplace();
      for (const Location &location : locate(keysOf(requests)))
        alive->insert(location.holders.begin(), location.holders.end());
    }
  }
}

void Cluster::get(std::span<Request> requests) {
  std::vector<Location> all = locate(keysOf(requests));
  std::vector<Request> wanted;
  std::vector<Location> locations;
  std::vector<Request *> origins;
  for (size_t at = 0; at < requests.size(); ++at) {
    Request request = requests[at];
    if (all[at].isKnown) {
      if (!all[at].value || !request.accepts(*all[at].value))
        continue;
      request.value = *all[at].value;
      request.knowsChecksum = true;
    }
    wanted.push_back(request);
    locations.push_back(std::move(all[at]));
    origins.push_back(&requests[at]);
  }
  store.get(wanted);
  fetch(wanted, locations);
  for (size_t at = 0; at < wanted.size(); ++at) {
    *origins[at] = wanted[at];
    if (wanted[at].source == Source::Peer && store.keepCopy(wanted[at]))
      note({&wanted[at].key, 1});
  }
}

std::vector<bool> Cluster::exist(std::span<const Key> keys) {
  std::vector<Location> locations = locate(keys);
  std::vector<bool> found;
  for (size_t at = 0; at < keys.size(); ++at) {
    const auto &[isKnown, value, holders] = locations[at];
    std::optional<Signature> here = store.describe(keys[at]);
    found.push_back(!holders.empty() || (here && (!isKnown || here == value)));
  }
  return found;
}

std::vector<bool> Cluster::remove(std::span<const Key> keys) {
  std::vector<bool> removed;
  withIndex([&] {
    std::vector<std::optional<bool>> wereHeld = index.set(withoutValues(keys));
    for (size_t at = 0; at < keys.size(); ++at)
      removed.push_back(wereHeld[at].value_or(store.remove(keys[at])));
  });
  return removed;
}

} // namespace symtile::pool
