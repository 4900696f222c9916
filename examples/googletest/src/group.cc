#include "group.h"

#include <utility>

namespace relay {

ncclResult_t Member::listen(Handle &handle) { return collNet_.listen(context_, 0, handle.data(), &listener_); }

ncclResult_t Member::join(std::vector<Handle> handles, int rank) {
  std::vector<void *> pointers;
  for (Handle &handle : handles) pointers.push_back(handle.data());
  void *listener = std::exchange(listener_, nullptr);
  ncclResult_t result = collNet_.connect(pointers.data(), static_cast<int>(pointers.size()), rank, listener, &comm_);
  keepFirst(result, collNet_.closeListen(listener));
  return result;
}

ncclResult_t Member::startSum(std::vector<float> &values) {
  int isSupported = 0;
  TRY(collNet_.reduceSupport(ncclFloat32, ncclSum, &isSupported));
  if (!isSupported || !isIdle()) return ncclInvalidUsage;
  TRY(collNet_.regMr(comm_, values.data(), values.size() * sizeof(float), NCCL_PTR_HOST, &mhandle_));
  values_ = &values;
  return ncclSuccess;
}

ncclResult_t Member::progress() {
  if (isIdle()) return ncclSuccess;
  float *data = values_->data();
  if (!request_) {
    return collNet_.iallreduce(comm_, data, data, values_->size(), ncclFloat32, ncclSum, mhandle_, mhandle_, &request_);
  }
  int done = 0, bytes = 0;
  TRY(collNet_.test(request_, &done, &bytes));
  if (!done) return ncclSuccess;
  request_ = values_ = nullptr;
  return collNet_.deregMr(comm_, mhandle_);
}

ncclResult_t Member::close() {
  ncclResult_t result = ncclSuccess;
  if (std::exchange(values_, nullptr)) keepFirst(result, collNet_.deregMr(comm_, mhandle_));
  if (comm_) keepFirst(result, collNet_.closeColl(std::exchange(comm_, nullptr)));
  if (listener_) keepFirst(result, collNet_.closeListen(std::exchange(listener_, nullptr)));
  return result;
}

}  // namespace relay
