#include "capi/entry.h"
#include "core/device/catalog.h"

namespace memweir::capi {

void Size_Parse(MW_Size_Parse_Args& args) { args.bytes = ParseBytes(Required(args.text, "text")); }

void Device_List(MW_Device_List_Args& args) {
  MW_DeviceVisitor* visit = Required(args.visitor, "visitor");
  for (const CatalogEntry& device : Catalog()) {
    const MW_DeviceEntry entry{.struct_size = MW_DeviceEntry_STRUCT_SIZE,
                               .name = device.name,
                               .description = device.description,
                               .available = true,
                               .reason = ""};
    visit(args.user_context, &entry);
  }
}

void Device_Open(MW_Device_Open_Args& args) {
  if (args.num_settings != 0) Required(args.settings, "settings");
  args.device = Wrap<MW_Device>(
      OpenDevice(Required(args.name, "name"), {args.settings, args.num_settings}, args.is_private));
}

void Device_Close(MW_Device_Close_Args& args) { CloseDevice(Unwrap(args.device)); }

void Device_Info(MW_Device_Info_Args& args) {
  const Access pool(Unwrap(args.device), Access::kDevice);
  args.name = pool->name().c_str();
  args.mode = pool->mode() == PoolMode::kPages ? MW_PoolMode_PAGES : MW_PoolMode_BLOCKS;
  args.fallback_reason = pool->fallback_reason().c_str();
  args.host_accessible = pool->state().traits.host_accessible;
  args.granularity_bytes = pool->state().traits.granularity;
  args.budget_bytes = pool->budget();
}

void Device_SetBudget(MW_Device_SetBudget_Args& args) {
  Access(Unwrap(args.device), Access::kDevice)->SetBudget(args.budget_bytes);
}

void Device_Trim(MW_Device_Trim_Args& args) {
  args.released_bytes =
      Access(Unwrap(args.device), Access::kDevice)->Trim(args.keep_bytes, args.idle_only);
}

}  // namespace memweir::capi
