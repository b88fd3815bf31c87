# Writes OUTPUT, a C file that defines braze_build_id as a hash of the contents of FILES.
set(hashes "")
foreach(file IN LISTS FILES)
    file(SHA256 "${file}" hash)
    string(APPEND hashes "${hash}")
endforeach()
string(SHA256 id "${hashes}")
file(WRITE "${OUTPUT}" "const char braze_build_id[] = \"${id}\";\n")
