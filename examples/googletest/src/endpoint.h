// A net proxy: one end of a connection over an ncclNet plugin. No method blocks.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "result.h"

namespace relay {

using Handle = std::array<char, NCCL_NET_HANDLE_MAXSIZE>;

class Endpoint {
 public:
  Endpoint(const ncclNet_t &net, void *context) : net_(net), context_(context) {}
  Endpoint(const Endpoint &) = delete;
  Endpoint &operator=(const Endpoint &) = delete;
  ~Endpoint() { close(); }

  // Makes this the receiving end, and fills in the handle for the sender.
  ncclResult_t listen(Handle &handle);
  // Makes this the sending end.
  void connect(const Handle &handle);
  // Queues a buffer to send or to receive into. `type` is NCCL_PTR_HOST or NCCL_PTR_CUDA.
  void post(void *data, int bytes, int type);
  // Does what can be done now.
  ncclResult_t progress();
  // Whether every buffer has been sent, or received where its reader can see it.
  bool isIdle() const { return comm_ && transfers_.empty(); }
  // Forgets a buffer, which must happen before it is freed. A buffer stays registered from its first use until then.
  ncclResult_t release(void *data);
  ncclResult_t close();

 private:
  struct Transfer {
    void *data;
    int bytes, type;
    void *request = nullptr;
    bool isFlushing = false;
  };

  ncclResult_t establish();
  ncclResult_t start(Transfer &transfer);
  ncclResult_t finish(Transfer &transfer, bool &isDone);

  const ncclNet_t &net_;
  void *context_;
  bool isSender_ = false;
  Handle handle_{};
  void *listener_ = nullptr, *comm_ = nullptr;
  std::map<void *, void *> registrations_;
  std::deque<Transfer> transfers_;
};

}  // namespace relay
