# The ROS wheels' CMake targets name include folders that were never shipped, which CMake refuses.
# Once every target is known, drop those folders. On an official install this changes nothing.
function(qualia_drop_missing_includes)
  get_directory_property(targets IMPORTED_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
    if(folders)
      set(kept "")
      foreach(folder IN LISTS folders)
        if(EXISTS "${folder}" OR folder MATCHES "[<>]")
          list(APPEND kept "${folder}")
        endif()
      endforeach()
      set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${kept}")
    endif()
  endforeach()
endfunction()

cmake_language(DEFER CALL qualia_drop_missing_includes)

# Nearly all of a C++ type support's compile time is its headers, so use a unity build.
function(qualia_build_quickly)
  foreach(kind c cpp fastrtps_c fastrtps_cpp)  # the introspection sources clash
    if(TARGET ${PROJECT_NAME}__rosidl_typesupport_${kind})
      set_target_properties(${PROJECT_NAME}__rosidl_typesupport_${kind}
        PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endif()
  endforeach()
endfunction()
