//===- MockVerbs.cpp - NICs that do the worst that verbs allows -----------===//

#include "test/runtime/MockVerbs.h"

#include <arpa/inet.h>
#include <cstring>
#include <fcntl.h>

namespace symtile::net {

static std::nullptr_t refuse(int status) {
  errno = status;
  return nullptr;
}

static char *at(uint64_t address) { return reinterpret_cast<char *>(address); }

void MockVerbs::kill(const std::string &device) {
  std::scoped_lock lock(mutex);
  deadDevice = device;
}

void MockVerbs::hold(bool on) {
  std::scoped_lock lock(mutex);
  isHeld = on;
}

size_t MockVerbs::queued() {
  std::scoped_lock lock(mutex);
  size_t count = 0;
  for (auto [number, pair] : pairs)
    count += pair->requests.size();
  return count;
}

uint64_t MockVerbs::bytesOver(const std::string &device) {
  std::scoped_lock lock(mutex);
  return bytesBy[device];
}

Verbs::Handle<ibv_context> MockVerbs::open(const std::string &device) {
  auto context = std::make_shared<Context>();
  context->name = device;
  return context;
}

int MockVerbs::queryDevice(ibv_context *context, ibv_device_attr &result) {
  SinkVerbs::queryDevice(context, result);
  result.max_mr_size = maxRegistration;
  return 0;
}

int MockVerbs::queryGid(ibv_context *, int, int index, ibv_gid_entry &result) {
  auto found = gids.find(index);
  if (found == gids.end())
    return ENODATA;
  inet_pton(AF_INET6, found->second.first, result.gid.raw);
  result.gid_type = found->second.second;
  return 0;
}

Verbs::Handle<ibv_mr> MockVerbs::addKey(const Key &key) {
  std::scoped_lock lock(mutex);
  if (key.access & IBV_ACCESS_REMOTE_ATOMIC || key.bytes > maxRegistration)
    return refuse(EINVAL);
  if (lockedBytes + key.bytes > lockable)
    return refuse(ENOMEM);
  lockedBytes += key.bytes;
  auto *region = new ibv_mr{};
  keys[region->lkey = region->rkey = ++lastNumber] = key;
  return {region, [this](ibv_mr *gone) {
            std::scoped_lock lock(mutex);
            lockedBytes -= keys.extract(gone->lkey).mapped().bytes;
            delete gone;
          }};
}

Verbs::Handle<ibv_mr> MockVerbs::registerMemory(ibv_pd *domain,
                                                uint64_t address,
                                                uint64_t bytes, int access) {
  if (address >= gpuStart && address < gpuEnd)
    return refuse(EFAULT);
  return addKey({domain, address, bytes, access});
}

Verbs::Handle<ibv_mr> MockVerbs::registerDmaBuf(ibv_pd *domain, int descriptor,
                                                uint64_t, uint64_t address,
                                                uint64_t bytes, int access) {
  if (!takesDmaBuf || fcntl(descriptor, F_GETFD) < 0)
    return refuse(EOPNOTSUPP);
  ++dmaBufs;
  return addKey({domain, address, bytes, access});
}

Verbs::Handle<ibv_cq> MockVerbs::createCompletionQueue(ibv_context *, int) {
  if (queueError)
    return refuse(queueError);
  return std::make_shared<Queue>();
}

Verbs::Handle<ibv_qp> MockVerbs::createQueuePair(ibv_pd *domain,
                                                 ibv_qp_init_attr &attributes) {
  if (attributes.cap.max_inline_data > maxInline)
    return refuse(EINVAL);
  std::scoped_lock lock(mutex);
  auto *pair = new Pair{};
  pair->pd = domain;
  pair->send_cq = attributes.send_cq;
  pair->capacity = attributes.cap;
  pairs[pair->qp_num = ++lastNumber] = pair;
  return {pair, [this](Pair *gone) {
            std::scoped_lock lock(mutex);
            pairs.erase(gone->qp_num);
            delete gone;
          }};
}

int MockVerbs::modify(ibv_qp *pair, ibv_qp_attr &attributes, int mask) {
  std::scoped_lock lock(mutex);
  if (mask & IBV_QP_DEST_QPN) {
    static_cast<Pair *>(pair)->peer = attributes.dest_qp_num;
    lastPath = attributes;
  }
  return 0;
}

int MockVerbs::postSend(ibv_qp *handle, ibv_send_wr *request) {
  std::scoped_lock lock(mutex);
  Pair &pair = *static_cast<Pair *>(handle);
  for (++doorbells; request; request = request->next) {
    bool isInline = request->send_flags & IBV_SEND_INLINE;
    if (pair.requests.size() == pair.capacity.max_send_wr ||
        (isInline && request->sg_list->length > pair.capacity.max_inline_data))
      return ENOMEM;
    inlined += isInline;
    signalled += (request->send_flags & IBV_SEND_SIGNALED) != 0;
    pair.requests.push_back({*request, *request->sg_list});
  }
  return 0;
}

int MockVerbs::postReceive(ibv_qp *pair, ibv_recv_wr *request) {
  std::scoped_lock lock(mutex);
  static_cast<Pair *>(pair)->receives.emplace_back(request->wr_id,
                                                   *request->sg_list);
  return 0;
}

void MockVerbs::report(Pair &pair, uint64_t id, ibv_wc_status status,
                       uint32_t bytes) {
  ibv_wc &entry = static_cast<Queue *>(pair.send_cq)->entries.emplace_back();
  entry.wr_id = id;
  entry.status = status;
  entry.byte_len = bytes;
  entry.qp_num = pair.qp_num;
}

bool MockVerbs::allows(uint32_t key, const Key &use) const {
  auto found = keys.find(key);
  if (found == keys.end())
    return false;
  const Key &has = found->second;
  return has.domain == use.domain && (has.access & use.access) == use.access &&
         use.address >= has.address &&
         use.address + use.bytes <= has.address + has.bytes;
}

ibv_wc_status MockVerbs::start(Pair &pair, const Request &request) {
  const auto &[work, local] = request;
  if (isCut || !pairs.contains(pair.peer) ||
      pairs[pair.peer]->peer != pair.qp_num)
    return IBV_WC_RETRY_EXC_ERR;
  Pair &peer = *pairs[pair.peer];
  if (!allows(local.lkey, {pair.pd, local.addr, local.length, 0}))
    return IBV_WC_LOC_PROT_ERR;
  if (work.opcode == IBV_WR_SEND) {
    if (peer.receives.empty() || peer.receives[0].second.length < local.length)
      return IBV_WC_RNR_RETRY_EXC_ERR;
    auto [id, slot] = peer.receives.front();
    peer.receives.pop_front();
    std::memcpy(at(slot.addr), at(local.addr), local.length);
    report(peer, id, IBV_WC_SUCCESS, local.length);
    ++sends;
    return IBV_WC_SUCCESS;
  }
  bool reads = work.opcode == IBV_WR_RDMA_READ;
  uint64_t remote = work.wr.rdma.remote_addr;
  if (!allows(work.wr.rdma.rkey,
              {peer.pd, remote, local.length,
               reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE}))
    return IBV_WC_REM_ACCESS_ERR;
  bytesBy[static_cast<Context *>(pair.pd->context)->name] += local.length;
  if (!reads && local.length <= 8)
    std::memcpy(at(remote), at(local.addr), local.length);
  else if (!reads)
    pair.buses[work.wr.rdma.rkey].emplace_back(
        remote, std::string(at(local.addr), local.length));
  return IBV_WC_SUCCESS;
}

/// Carries out the reads that have been sent, and reports on what is signalled.
void MockVerbs::retire(Pair &pair) {
  for (; pair.started > 0; --pair.started, pair.requests.pop_front()) {
    const auto &[work, local] = pair.requests.front();
    if (work.opcode == IBV_WR_RDMA_READ) {
      for (auto &bus = pair.buses[work.wr.rdma.rkey]; !bus.empty();
           bus.pop_back())
        std::ranges::copy(bus.back().second, at(bus.back().first));
      std::memcpy(at(local.addr), at(work.wr.rdma.remote_addr), local.length);
    }
    if (work.send_flags & IBV_SEND_SIGNALED)
      report(pair, work.wr_id, IBV_WC_SUCCESS);
  }
}

void MockVerbs::step(Pair &pair) {
  if (isHeld)
    return;
  if (!pair.requests.empty() &&
      (static_cast<Context *>(pair.pd->context)->name == deadDevice ||
       !pairs.contains(pair.peer))) {
    report(pair, pair.requests.front().work.wr_id, IBV_WC_RETRY_EXC_ERR);
    pair.failed = true;
    return;
  }
  if (pair.started == pair.requests.size() ||
      (pair.started > 0 &&
       pair.requests[pair.started].work.send_flags & IBV_SEND_FENCE)) {
    retire(pair);
    return;
  }
  const Request &request = pair.requests[pair.started++];
  if (ibv_wc_status status = start(pair, request); status != IBV_WC_SUCCESS) {
    report(pair, request.work.wr_id, status);
    pair.failed = true;
  }
}

int MockVerbs::poll(ibv_cq *handle, int most, ibv_wc *completions) {
  std::scoped_lock lock(mutex);
  Queue &queue = *static_cast<Queue *>(handle);
  bool rests = ++queue.polls % 5 != 0;
  for (auto [number, pair] : pairs)
    if (pair->send_cq == handle && !pair->failed &&
        !(rests &&
          static_cast<Context *>(pair->pd->context)->name == slowDevice))
      step(*pair);
  int count = 0;
  for (; count < most && !queue.entries.empty(); queue.entries.pop_front())
    completions[count++] = queue.entries.front();
  return count;
}

} // namespace symtile::net
