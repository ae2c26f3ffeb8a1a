//===- MockVerbs.h - NICs that do the worst that verbs allows ---*- C++ -*-===//

#ifndef SYMTILE_TEST_RUNTIME_MOCKVERBS_H
#define SYMTILE_TEST_RUNTIME_MOCKVERBS_H

#include "runtime/bench/SinkVerbs.h"

#include <deque>
#include <map>
#include <mutex>

namespace symtile::net {

/// Each poll takes one step on each queue pair. A write of over 8 bytes
/// completes at once but stays on the bus until a read with its key pushes it
/// through, and reads are overtaken by all that has no fence. There are no
/// atomics.
class MockVerbs final : public SinkVerbs {
public:
  // What a test may set before use.
  std::vector<std::string> devices = {"mock0"};
  /// By index: an IPv6 address and an ibv_gid_type.
  std::map<int, std::pair<const char *, int>> gids = {
      {0, {"::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2}}};
  uint64_t maxRegistration = UINT64_MAX;
  uint64_t lockable = UINT64_MAX;
  uint32_t maxInline = 64;
  int queueError = 0;
  bool takesDmaBuf = false;
  /// Addresses that plain registration refuses, as with no peer memory module.
  uint64_t gpuStart = 0, gpuEnd = 0;
  /// This device steps only at every fifth poll.
  std::string slowDevice;
  bool isCut = false;
  bool isInfiniBand = false;
  uint8_t portFlags = 0;

  // What it has seen.
  uint64_t lockedBytes = 0;
  int dmaBufs = 0, doorbells = 0, signalled = 0, inlined = 0, sends = 0;
  std::map<std::string, uint64_t> bytesBy;
  ibv_qp_attr lastPath{};

  // These are for while other threads use it.
  /// The device loses what it has yet to deliver, and fails all later work.
  void kill(const std::string &device);
  /// No queue pair takes a step until the hold ends.
  void hold(bool on);
  /// The requests that have been posted and not completed.
  size_t queued();
  uint64_t bytesOver(const std::string &device);

  std::vector<std::string> listDevices() override { return devices; }
  Handle<ibv_context> open(const std::string &device) override;
  int queryPort(ibv_context *context, int port,
                ibv_port_attr &result) override {
    SinkVerbs::queryPort(context, port, result);
    result.flags = portFlags;
    if (isInfiniBand) {
      result.link_layer = IBV_LINK_LAYER_INFINIBAND;
      result.lid = 7;
    }
    return 0;
  }
  int queryDevice(ibv_context *context, ibv_device_attr &result) override;
  int queryGid(ibv_context *, int, int index, ibv_gid_entry &result) override;
  Handle<ibv_mr> registerMemory(ibv_pd *domain, uint64_t address,
                                uint64_t bytes, int access) override;
  Handle<ibv_mr> registerDmaBuf(ibv_pd *domain, int descriptor, uint64_t,
                                uint64_t address, uint64_t bytes,
                                int access) override;
  Handle<ibv_cq> createCompletionQueue(ibv_context *, int entries) override;
  Handle<ibv_qp> createQueuePair(ibv_pd *domain,
                                 ibv_qp_init_attr &attributes) override;
  int modify(ibv_qp *pair, ibv_qp_attr &attributes, int mask) override;
  int postSend(ibv_qp *pair, ibv_send_wr *requests) override;
  int postReceive(ibv_qp *pair, ibv_recv_wr *request) override;
  int poll(ibv_cq *queue, int most, ibv_wc *completions) override;

private:
  struct Context : ibv_context {
    std::string name;
  };
  struct Queue : ibv_cq {
    std::deque<ibv_wc> entries;
    unsigned polls = 0;
  };
  struct Key {
    ibv_pd *domain;
    uint64_t address, bytes;
    int access;
  };
  struct Request {
    ibv_send_wr work;
    ibv_sge local;
  };
  struct Pair : ibv_qp {
    ibv_qp_cap capacity;
    uint32_t peer = 0;
    bool failed = false;
    /// The first `started` of these have been sent.
    std::deque<Request> requests;
    size_t started = 0;
    std::deque<std::pair<uint64_t, ibv_sge>> receives;
    /// By key, since each region may lie behind another bridge.
    std::map<uint32_t, std::vector<std::pair<uint64_t, std::string>>> buses;
  };

  Handle<ibv_mr> addKey(const Key &key);
  bool allows(uint32_t key, const Key &use) const;
  void step(Pair &pair);
  ibv_wc_status start(Pair &pair, const Request &request);
  void retire(Pair &pair);
  static void report(Pair &pair, uint64_t id, ibv_wc_status status,
                     uint32_t bytes = 0);

  std::mutex mutex;
  std::map<uint32_t, Key> keys;
  std::map<uint32_t, Pair *> pairs;
  uint32_t lastNumber = 0;
  std::string deadDevice;
  bool isHeld = false;
};

} // namespace symtile::net

#endif // SYMTILE_TEST_RUNTIME_MOCKVERBS_H
