package io.memweir.internal

internal const val API_MAJOR = 1
internal const val API_MINOR = 1

internal object ApiVersion : Struct("MW_Api_Version") {
    val majorVersion = halfWord()
    val minorVersion = halfWord()
}

/** The head of the table, which [FUNCTIONS] follow. */
internal object Api : Struct("MW_Api") {
    val version = nested(ApiVersion)
    val release = word()
}

internal val FUNCTIONS = listOf(
    "MW_Error_Destroy",
    "MW_Error_Message",
    "MW_Error_GetCode",
    "MW_Error_OutOfMemory",
    "MW_Size_Parse",
    "MW_Device_List",
    "MW_Device_Open",
    "MW_Device_Close",
    "MW_Device_Destroy",
    "MW_Device_Info",
    "MW_Device_Conform",
    "MW_Device_SetBudget",
    "MW_Device_Trim",
    "MW_Device_Allocate",
    "MW_Device_MapFile",
    "MW_Device_Adopt",
    "MW_Device_AnnounceCapture",
    "MW_Device_Holders",
    "MW_Device_Stats",
    "MW_Device_ResetPeakStats",
    "MW_Device_MemoryStats",
    "MW_Device_Accounting",
    "MW_Device_Counts",
    "MW_Device_DriverStats",
    "MW_Device_FailureReport",
    "MW_Device_LastOutOfMemory",
    "MW_Device_AddFailureHandler",
    "MW_Device_AddLogSink",
    "MW_Device_Record",
    "MW_Device_Snapshot",
    "MW_Buffer_Free",
    "MW_Buffer_Retain",
    "MW_Buffer_Crop",
    "MW_Buffer_Map",
    "MW_Buffer_Unmap",
    "MW_Buffer_Sync",
    "MW_Buffer_Upload",
    "MW_Buffer_Download",
    "MW_Buffer_Clear",
    "MW_Buffer_RecordUse",
    "MW_Buffer_Info",
    "MW_Stream_Create",
    "MW_Stream_Destroy",
    "MW_Stream_Submit",
    "MW_Stream_Advance",
    "MW_Stream_Query",
    "MW_Account_Create",
    "MW_Account_Close",
    "MW_Account_SetLimit",
    "MW_Account_Stats",
    "MW_Measurement_Start",
    "MW_Measurement_Read",
    "MW_Hook_Remove",
    "MW_Executable_Compile",
    "MW_Executable_Destroy",
    "MW_Executable_Info",
    "MW_Executable_Allocation",
    "MW_Executable_GetCompiledMemoryStats",
    "MW_Executable_Load",
    "MW_Heap_Create",
    "MW_Heap_Close",
    "MW_Heap_Stats",
    "MW_Device_Heaps",
    "MW_Device_DefaultConfig",
    "MW_Device_DriverHeaps",
    "MW_Defragmentation_Begin",
    "MW_Defragmentation_End",
    "MW_Heap_Sleep",
    "MW_Heap_Wake",
    "MW_Buffer_Resize",
    "MW_Device_Residency",
    "MW_Buffer_Share",
    "MW_Device_OpenShared",
)
