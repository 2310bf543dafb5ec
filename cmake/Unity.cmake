# Compiles the files of each folder as one unit, which takes a third of the time: most of it goes
# into library headers. A build from scratch is faster still with fewer units, of many folders each.
# So private names must be distinct within the core, and within its tests.
# CMake's own unity files name their sources by absolute paths, which ccache could not share.

option(SHARDKEEP_UNITY "Compile each folder as one unit" ON)
set(SHARDKEEP_UNITS "" CACHE STRING "Deal the folders out among this many units")

# Replaces the paths in the list called `variable`, which are below `root`, an include directory.
# Files that have compile options of their own stay as they are.
function(shardkeep_join_sources variable root)
  if(NOT SHARDKEEP_UNITY)
    return()
  endif()
  set(result "")
  set(units "")
  set(folders "")
  foreach(source IN LISTS ${variable})
    get_source_file_property(options "${source}" COMPILE_OPTIONS)
    if(options)
      list(APPEND result "${source}")
      continue()
    endif()
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${root}")
    cmake_path(GET source PARENT_PATH folder)
    if(SHARDKEEP_UNITS)
      list(APPEND folders "${folder}")
      list(REMOVE_DUPLICATES folders)
      list(FIND folders "${folder}" number)
      math(EXPR folder "${number} % ${SHARDKEEP_UNITS}")
    endif()
    string(MAKE_C_IDENTIFIER "all_${folder}" unit)
    list(APPEND units ${unit})
    string(APPEND text_${unit} "#include \"${source}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(unit IN LISTS units)
    file(CONFIGURE OUTPUT ${unit}.cc CONTENT "${text_${unit}}")
    list(APPEND result "${CMAKE_CURRENT_BINARY_DIR}/${unit}.cc")
  endforeach()
  set(${variable} "${result}" PARENT_SCOPE)
endfunction()
