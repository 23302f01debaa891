# The relay for an image with Perl. relay.py in the folder above describes its lines.
use strict;
use Socket qw(:DEFAULT IPPROTO_TCP TCP_NODELAY MSG_DONTWAIT);

$SIG{PIPE} = 'IGNORE';
$| = 1;
my $server;
socket($server, PF_INET, SOCK_STREAM, 0)
    && bind($server, pack_sockaddr_in($ARGV[0], INADDR_LOOPBACK))
    && listen($server, 1024) or die "$!\n";
print +(unpack_sockaddr_in(getsockname $server))[0], "\n";

my ($count, $input, %clients) = (0, '');
while (1) {
    my ($readable, $writable) = ('', '');
    vec($readable, $_, 1) = 1 for 0, fileno $server;
    for my $client (values %clients) {
        vec($readable, fileno $client->{socket}, 1) = 1 unless $client->{hung_up};
        vec($writable, fileno $client->{socket}, 1) = 1 if length $client->{unsent};
    }
    select($readable, $writable, undef, undef) > 0 or next;

    if (vec $readable, 0, 1) {
        sysread(STDIN, $input, 1 << 18, length $input) or exit;
        while ((my $end = index $input, "\n") >= 0) {
            my ($id, $hex) = split ' ', substr($input, 0, $end + 1, '');
            $id or exit;
            my $client = $clients{$id} or next;
            if (length $hex) { $client->{unsent} .= pack 'H*', $hex } else { $client->{done} = 1 }
        }
    }
    for my $id (keys %clients) {
        my ($client, $data) = ($clients{$id}, '');
        if (vec $readable, fileno $client->{socket}, 1) {
            sysread($client->{socket}, $data, 1 << 16) or $client->{hung_up} = 1;
            print "$id ", unpack('H*', $data), "\n";
        }
        if (vec $writable, fileno $client->{socket}, 1) {
            my $sent = send $client->{socket}, substr($client->{unsent}, 0, 1 << 18), MSG_DONTWAIT;
            substr $client->{unsent}, 0, $sent // length $client->{unsent}, '';
        }
        delete $clients{$id} if $client->{done} && !length $client->{unsent};
    }
    if (vec($readable, fileno $server, 1) && accept my $socket, $server) {
        setsockopt $socket, IPPROTO_TCP, TCP_NODELAY, 1;
        $clients{++$count} = {socket => $socket, unsent => ''};
        print "$count +\n";
    }
}
