# The targets of `find_package(ringlab)`:
#   ringlab::lab    <ringlab/lab.h> and its companions, with the fake HIP, ROCr, amd_smi and ROCTx
#   ringlab::nccl   the collective library, under NCCL's name
#   ringlab::rccl   the same, under RCCL's name
if(TARGET ringlab::lab)
  return()
endif()

get_filename_component(_ringlab_root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)

# Unlike RUNPATH, the RPATH that the link option asks for outranks LD_LIBRARY_PATH, where a real ROCm may be.
function(_ringlab_add_target name)
  list(TRANSFORM ARGN PREPEND "${_ringlab_root}/lib/")
  add_library(ringlab::${name} INTERFACE IMPORTED)
  set_target_properties(ringlab::${name} PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_ringlab_root}/include"
    INTERFACE_LINK_LIBRARIES "${ARGN}"
    INTERFACE_LINK_OPTIONS "LINKER:--disable-new-dtags")
endfunction()

_ringlab_add_target(lab libringlab-lab.so libamdhip64.so libhsa-runtime64.so libamd_smi.so libroctx64.so)
_ringlab_add_target(nccl libnccl.so)
_ringlab_add_target(rccl librccl.so libnccl.so)
unset(_ringlab_root)
