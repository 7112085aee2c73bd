# From clang's syntax tree of a header: a line "NAME<tab>C expression" for each fact of UCX's ABI
# that it declares. The expression about a type is 1 where the type is compatible with this one.

def is_ucx: (.name // "") | test("^uc[ps]_"; "i");
def is_unnamed: .type.qualType | test("\\((unnamed|anonymous) ");
def has_type($subject): "__builtin_types_compatible_p(__typeof__(\($subject)), \(.type.qualType))";

# Of a record. The members of an unnamed type have their field's name before theirs.
def fields($type; $prefix):
    foreach .inner[]? as $node (null; if $node.kind == "RecordDecl" then $node else . end;
        . as $unnamed | $node | select(.kind == "FieldDecl")
        | "\($prefix)\(.name)" as $path | "((\($type) *)0)->\($path)" as $field
        | ["offset of \($type).\($path)", "offsetof(\($type), \($path))"],
          ["size of \($type).\($path)", "sizeof \($field)"],
          if is_unnamed then $unnamed | fields($type; "\($path).")
          else ["type of \($type).\($path)", has_type($field)] end);

([.inner[] | select(.completeDefinition)] | INDEX(.id)) as $records
| .inner[]
| if .kind == "EnumDecl" then
      .inner[]? | select(.kind == "EnumConstantDecl" and is_ucx) | ["value of \(.name)", .name]
  elif is_ucx | not then empty
  elif .kind == "FunctionDecl" then
      select(.storageClass != "static") | ["function \(.name)", has_type(.name)]
  elif .kind == "TypedefDecl" then
      .name as $type | (.inner[0].inner[0]? // {}) as $named
      | if .inner[0].kind != "ElaboratedType" then
            ["type of \($type)", has_type($type)], ["size of \($type)", "sizeof(\($type))"]
        elif $named.kind == "EnumType" then ["size of \($type)", "sizeof(\($type))"]
        else $records[$named.decl.id] // empty
            | ["length of \($type)", "sizeof(\($type))"],
              ["alignment of \($type)", "_Alignof(\($type))"], fields($type; "")
        end
  else empty end
| join("\t")
