# Draws what sections/curves.sh measured. Each file has lines of: bytes, then Weft's, the rival's and
# the limit's nanoseconds.
set terminal svg size 960,660 font "sans-serif,13" background "white"
set datafile missing "-"
set multiplot layout 2,2
set logscale xy
set xrange [6:9e7]
set xtics ("8 B" 8, "256 B" 256, "4 KiB" 4096, "64 KiB" 65536, "1 MiB" 2**20, "64 MiB" 2**26)
unset mxtics
unset mytics
set grid linecolor "#dddddd" linetype 1
set border 3
set tics nomirror
set format y "%g"
set style line 1 linecolor "#0b6bcb" linewidth 2.5 pointtype 7 pointsize 0.5
set style line 2 linecolor "#d9730d" linewidth 2 pointtype 5 pointsize 0.5
set style line 3 linecolor "#777777" linewidth 1.5 dashtype 2

do for [transport in "shm tcp"] {
    name = transport eq "shm" ? "Shared memory" : "TCP on loopback"

    set title name.": ping-pong (lower is better)"
    set ylabel "microseconds, one way"
    set key top left reverse Left
    file = transport."-tag-lat"
    plot file using 1:($4 / 1000) with lines linestyle 3 title "no library", \
         file using 1:($3 / 1000) with linespoints linestyle 2 title rival, \
         file using 1:($2 / 1000) with linespoints linestyle 1 title "Weft"

    set title name.": stream (higher is better)"
    set ylabel "GB/s"
    set key bottom right noreverse Right
    file = transport."-tag-stream"
    plot file using 1:($1 / $4) with lines linestyle 3 title "no library", \
         file using 1:($1 / $3) with linespoints linestyle 2 title rival, \
         file using 1:($1 / $2) with linespoints linestyle 1 title "Weft"
}
unset multiplot
