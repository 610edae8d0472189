# Gathers what the system lacks, so that one message can name all of it.

# Notes `what` unless the variable `found` is true. `package` is its name in Debian and Ubuntu.
function(note_if_missing found what package)
  if(NOT ${found})
    set_property(GLOBAL APPEND_STRING PROPERTY TANDEM_MISSING "  ${what} (package ${package})\n")
  endif()
endfunction()

function(refuse_missing)
  get_property(missing GLOBAL PROPERTY TANDEM_MISSING)
  if(missing)
    message(FATAL_ERROR "These are missing:\n${missing}"
                        "Install them, or install micromamba, mamba or conda so that the scripts can.")
  endif()
endfunction()
