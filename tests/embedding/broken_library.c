/* The library at REAL_LIBRARY, with the break in its table that a macro names. */
#include <dlfcn.h>
#include <memweir/memweir.h>

static const MW_Api* real;
static MW_Api broken;

/* As if a field had been appended, and then required. */
static MW_Error* RefuseOldStruct(MW_Device_MemoryStats_Args* args) {
  (void)args;
  return (MW_Error*)&broken;
}

static MW_Error* ExplainRefusal(MW_Error_Message_Args* args) {
  if (args->error != (MW_Error*)&broken) return real->MW_Error_Message(args);
  args->message = "MW_Device_MemoryStats_Args is too short: it must be at least 48";
  return NULL;
}

const MW_Api* MW_GetApi(void) {
  const MW_Api* (*get_real)(void) = NULL;
  *(void**)&get_real = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "MW_GetApi");
  real = get_real();
  broken = *real;
#if defined(SWAPPED_ENTRIES)
  *(void**)&broken.MW_Buffer_Map = *(void* const*)&real->MW_Buffer_Unmap;
  *(void**)&broken.MW_Buffer_Unmap = *(void* const*)&real->MW_Buffer_Map;
#elif defined(SHORTER_TABLE)
  broken.struct_size -= sizeof(void*);
#elif defined(OLD_STRUCT_REFUSED)
  broken.MW_Device_MemoryStats = RefuseOldStruct;
  broken.MW_Error_Message = ExplainRefusal;
#endif
  return &broken;
}
