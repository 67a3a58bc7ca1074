set(MEMWEIR_PEERS_DIR "" CACHE PATH "A prefix that holds VMA and mimalloc, to measure beside")

add_executable(replay_timer memweir_contender.cc replay_timer.cc ../support/api.cc)
target_include_directories(replay_timer PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(replay_timer PRIVATE memweir ${CMAKE_DL_LIBS})

if(MEMWEIR_PEERS_DIR)
  find_path(VULKAN_INCLUDE_DIR vulkan/vulkan.h)
  if(VULKAN_INCLUDE_DIR AND EXISTS ${MEMWEIR_PEERS_DIR}/include/vma/vk_mem_alloc.h)
    target_sources(replay_timer PRIVATE vma_contender.cc)
    target_include_directories(replay_timer SYSTEM PRIVATE
      ${MEMWEIR_PEERS_DIR}/include/vma ${VULKAN_INCLUDE_DIR})
    target_compile_definitions(replay_timer PRIVATE MEMWEIR_HAVE_VMA)
  endif()
  if(EXISTS ${MEMWEIR_PEERS_DIR}/lib/libmimalloc.so)
    target_sources(replay_timer PRIVATE mimalloc_contender.cc)
    target_compile_definitions(replay_timer PRIVATE
      MEMWEIR_MIMALLOC_PATH="${MEMWEIR_PEERS_DIR}/lib/libmimalloc.so")
  endif()
endif()
