// A CollNet caller: one member of a group that sums vectors in the network.
#pragma once

#include <vector>

#include "endpoint.h"

namespace relay {

class Member {
 public:
  Member(const ncclCollNet_t &collNet, void *context) : collNet_(collNet), context_(context) {}
  Member(const Member &) = delete;
  Member &operator=(const Member &) = delete;
  ~Member() { close(); }

  ncclResult_t listen(Handle &handle);
  // Joins the group of these handles, which are in rank order.
  ncclResult_t join(std::vector<Handle> handles, int rank);
  // Starts to replace `values` with their sum over all members. They must stay until the member is idle or closed.
  ncclResult_t startSum(std::vector<float> &values);
  // Does what can be done now.
  ncclResult_t progress();
  bool isIdle() const { return !values_; }
  ncclResult_t close();

 private:
  const ncclCollNet_t &collNet_;
  void *context_;
  void *listener_ = nullptr, *comm_ = nullptr, *mhandle_ = nullptr, *request_ = nullptr;
  // The vector that is being summed, which is registered meanwhile.
  std::vector<float> *values_ = nullptr;
};

}  // namespace relay
