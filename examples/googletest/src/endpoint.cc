#include "endpoint.h"

#include <utility>

namespace relay {

ncclResult_t Endpoint::listen(Handle &handle) { return net_.listen(context_, 0, handle.data(), &listener_); }

void Endpoint::connect(const Handle &handle) {
  isSender_ = true;
  handle_ = handle;
}

void Endpoint::post(void *data, int bytes, int type) { transfers_.push_back({data, bytes, type}); }

ncclResult_t Endpoint::progress() {
  if (!comm_) return establish();
  if (transfers_.empty()) return ncclSuccess;
  Transfer &transfer = transfers_.front();
  if (!transfer.request) return start(transfer);
  bool isDone = false;
  TRY(finish(transfer, isDone));
  if (isDone) transfers_.pop_front();
  return ncclSuccess;
}

ncclResult_t Endpoint::establish() {
  if (isSender_) return net_.connect(context_, 0, handle_.data(), &comm_, nullptr);
  TRY(net_.accept(listener_, &comm_, nullptr));
  return comm_ ? net_.closeListen(std::exchange(listener_, nullptr)) : ncclSuccess;
}

// The request stays null if the plugin wants to be asked again.
ncclResult_t Endpoint::start(Transfer &transfer) {
  size_t bytes = transfer.bytes;
  if (!registrations_.count(transfer.data)) {
    void *mhandle = nullptr;
    TRY(net_.regMr(comm_, transfer.data, bytes, transfer.type, &mhandle));
    registrations_[transfer.data] = mhandle;
  }
  void *mhandle = registrations_[transfer.data];
  int tag = 0;
  if (isSender_) return net_.isend(comm_, transfer.data, bytes, tag, mhandle, nullptr, &transfer.request);
  return net_.irecv(comm_, 1, &transfer.data, &bytes, &tag, &mhandle, nullptr, &transfer.request);
}

ncclResult_t Endpoint::finish(Transfer &transfer, bool &isDone) {
  int done = 0;
  TRY(net_.test(transfer.request, &done, nullptr));
  const bool needsFlush = !isSender_ && transfer.type == NCCL_PTR_CUDA && transfer.bytes > 0;
  if (done && needsFlush && !std::exchange(transfer.isFlushing, true)) {
    TRY(net_.iflush(comm_, 1, &transfer.data, &transfer.bytes, &registrations_[transfer.data], &transfer.request));
    // A flush with no request is done already.
    done = !transfer.request;
  }
  isDone = done;
  return ncclSuccess;
}

ncclResult_t Endpoint::release(void *data) {
  const auto found = registrations_.find(data);
  if (found == registrations_.end()) return ncclSuccess;
  void *mhandle = found->second;
  registrations_.erase(found);
  return net_.deregMr(comm_, mhandle);
}

ncclResult_t Endpoint::close() {
  ncclResult_t result = ncclSuccess;
  transfers_.clear();
  for (const auto &[data, mhandle] : std::exchange(registrations_, {})) keepFirst(result, net_.deregMr(comm_, mhandle));
  if (comm_) keepFirst(result, (isSender_ ? net_.closeSend : net_.closeRecv)(std::exchange(comm_, nullptr)));
  if (listener_) keepFirst(result, net_.closeListen(std::exchange(listener_, nullptr)));
  return result;
}

}  // namespace relay
