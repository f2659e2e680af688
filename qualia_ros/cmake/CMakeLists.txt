# Builds one package of messages outside a colcon workspace. See qualia_ros/compile_messages.py.
cmake_minimum_required(VERSION 3.19)
project(${PACKAGE})
include(wheels.cmake)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
foreach(dependency ${DEPENDENCIES})
  find_package(${dependency} REQUIRED)
endforeach()

file(GLOB interfaces RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" msg/*.msg srv/*.srv action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES ${DEPENDENCIES})
qualia_build_quickly()
ament_export_dependencies(rosidl_default_runtime)
ament_package()
