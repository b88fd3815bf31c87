# Writes OUTPUT, a C file that defines SYMBOL as the text of FILES, in order and zero-terminated.
# Lines that include one of the project's own headers are dropped, so the text stands alone.
set(text "")
foreach(file IN LISTS FILES)
    file(READ "${file}" part)
    string(REGEX REPLACE "\n#include \"[^\n]*" "" part "\n${part}")
    string(APPEND text "${part}")
endforeach()

string(HEX "${text}" bytes)
string(REGEX REPLACE "(................................)" "\\1\n" bytes "${bytes}")
string(REGEX REPLACE "([0-9a-f][0-9a-f])" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE "${OUTPUT}" "const char ${SYMBOL}[] = {\n${bytes}0};\n")
