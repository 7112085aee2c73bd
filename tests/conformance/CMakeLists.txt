# The suite on the transports that every host has.
foreach(part conformance scenarios)
    weft_add_suite(${part}-self TRANSPORT self TESTS ${part}/* LABELS self ${part})
    weft_add_suite(${part}-shm TRANSPORT shm TESTS ${part}/* LISTEN unix:// LABELS shm ${part})
    weft_add_suite(${part}-tcp TRANSPORT tcp TESTS ${part}/* LABELS tcp ${part})
endforeach()

weft_add_suite(conformance-tcp-ipv6 TRANSPORT tcp LISTEN [::1]:0 LABELS tcp conformance
               TESTS conformance/* -*4_gib scenarios/restart/* scenarios/partition/*idle*
               LAUNCHER ${WEFT_TEST_SUPPORT}/isolate.sh --ipv6-only)

# A dial over TCP to a process on this host ends up on shm.
weft_add_suite(dials-shm-through-tcp TRANSPORT shm LABELS shm conformance
               TESTS *dial* *listen* -*thousands*)

weft_add_suite(conformance-shm-two-copies TRANSPORT shm LISTEN unix:// LABELS shm conformance
               TESTS conformance/* -*/limits/* -*/listeners* ENVIRONMENT WEFT_SINGLE_COPY=off)
